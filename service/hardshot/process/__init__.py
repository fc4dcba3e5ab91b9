"""What every long-running process needs: logs, background threads, and surviving outages."""
