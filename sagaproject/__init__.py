"""The shop as a Django project: settings, URLs, the Celery app and the local launcher."""
