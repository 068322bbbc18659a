"""Background jobs. A job is a row, and Celery only wakes a worker for it."""
