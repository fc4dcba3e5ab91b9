"""A worker process: claiming jobs, heartbeats, and being woken by Celery or by `hardshot serve`."""
