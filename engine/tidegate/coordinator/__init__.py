"""Moves runs forward, and sends each wave to the workers as a Celery chord."""
