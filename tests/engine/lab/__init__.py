from testbed.celery import app

__all__ = ["app"]
