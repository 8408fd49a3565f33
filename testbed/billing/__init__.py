"""Another team's service: plain Celery, with neither Django nor the engine."""
