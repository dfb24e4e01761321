"""The Celery worker, which supervises one training process at a time."""
