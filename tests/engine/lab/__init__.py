from celery import Celery

app = Celery("lab")
app.config_from_object("django.conf:settings", namespace="CELERY")
