"""The job queue: kinds of job, their life cycle, waking workers, and recovering from crashes."""
