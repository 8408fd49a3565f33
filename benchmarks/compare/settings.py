from urllib.parse import urlsplit

from benchmarks.compare.trials import Trial

TRIAL = Trial.current()
SECRET_KEY = "for benchmarks"
INSTALLED_APPS = ["django_celery_results", "sagas", "benchmarks.compare"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SAGAS = {"HAND_OFF": TRIAL.contender.options.get("hand_off", True)}
CELERY_BROKER_URL = TRIAL.redis_url
CELERY_RESULT_BACKEND = "django-db"

url = urlsplit(TRIAL.database_url)
login = {"ENGINE": "django.db.backends.postgresql", "USER": url.username, "HOST": url.hostname, "PORT": url.port}
if not TRIAL.contender.stock:  # DBOS's steps use the ORM too, so they get the same help
    login["OPTIONS"] = {"server_side_binding": True, "prepare_threshold": 2, "connect_timeout": 5}
    login["OPTIONS"] |= {"keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}
    CELERY_BROKER_TRANSPORT_OPTIONS = {"ack_emulation": False, "health_check_interval": 5}
    CELERY_BROKER_TRANSPORT_OPTIONS |= {"socket_timeout": 5, "socket_connect_timeout": 5}
    CELERY_DB_REUSE_MAX = 10_000
    CELERY_TASK_TIME_LIMIT = 120
DATABASES = {"default": {**login, "NAME": "trial"}, "other": {**login, "NAME": "trial_other"}}
