"""Celery and its brokers: how a link is sent, and how it comes to be run."""
