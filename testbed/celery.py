from celery import Celery

app = Celery("testbed")
app.config_from_object("django.conf:settings", namespace="CELERY")
