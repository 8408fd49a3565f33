from celery import Celery

app = Celery("stage")
app.config_from_object("django.conf:settings", namespace="CELERY")
