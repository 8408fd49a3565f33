"""A deployment's settings, read from the environment. `up` supplies a local one; docs/shop.md lists the variables."""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import urlsplit

import django_stubs_ext
from django.core.exceptions import ImproperlyConfigured
from environ import Env
from kombu import Exchange, Queue

from sagaproject import environment

django_stubs_ext.monkeypatch()  # lets ModelAdmin[Order] and the like be written at run time

T = TypeVar("T")
env = environment.current()
# A system check reports these. Raising here would also stop `up`, which is what supplies them.
MISSING_VARIABLES = [
    name
    for name in ("SECRET_KEY", "DATABASE_URL", "BROKER_DIR" if "BROKER_DIR" in env else "REDIS_URL")
    if name not in env
]


def read(name: str, parse: Callable[[str], T], default: str = "") -> T:
    try:
        return parse(env.get(name, default).strip())
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} cannot be read: {error}") from None


def listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def database(url: str) -> dict[str, Any]:
    if not url:
        return {}  # a system check says what is missing
    config = Env.db_url_config(url)
    options: dict[str, Any]
    if "sqlite" in config["ENGINE"]:
        # A transaction that starts by reading cannot wait for the write lock; it fails at once.
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"}
    else:
        options = {"connect_timeout": 5, "server_side_binding": True, "prepare_threshold": None if PGBOUNCER else 2}
        options |= {"keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}  # notice a cut link
    reuse = {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True, "DISABLE_SERVER_SIDE_CURSORS": PGBOUNCER}
    return {**reuse, **config, "OPTIONS": options | config.get("OPTIONS", {})}


# Django

SECRET_KEY = env.get("SECRET_KEY", "")
SITE_URL = read("SITE_URL", str).rstrip("/")
ALLOWED_HOSTS = [*read("ALLOWED_HOSTS", listed), urlsplit(SITE_URL).hostname or "localhost", "localhost", "127.0.0.1"]
CSRF_TRUSTED_ORIGINS = [SITE_URL] if SITE_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = not SITE_URL.startswith("http://")
DATA_UPLOAD_MAX_MEMORY_SIZE = 4 * 1024 * 1024

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_celery_results",
    "ninja",
    "sagas",
    "inventory",
    "payments",
    "shipping",
    "orders",
    "sagaproject",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "orders.problems.middleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
ROOT_URLCONF = "sagaproject.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # served from the installed packages, so there is nothing to collect

PGBOUNCER = read("PGBOUNCER", lambda text: text.lower() in Env.BOOLEAN_TRUE_STRINGS)
DATABASES = {
    alias: read(variable, database, env.get("DATABASE_URL", ""))
    for alias, variable in environment.DATABASE_VARIABLES.items()
}
DATABASE_ROUTERS = ["sagaproject.routers.ServiceRouter"]

globals().update(read("EMAIL_URL", Env.email_url_config, "smtp://localhost:25"))
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL = SERVER_EMAIL = read("EMAIL_FROM", str, "shop@localhost")
ADMINS = [(address, address) for address in read("ADMINS", listed)]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": read("LOG_LEVEL", str.upper, "WARNING")},
}

# The engine

SAGAS = {
    "SWEEP_QUEUE": "sweep",
    "SITE_URL": SITE_URL or None,
    "METRICS_TOKEN": read("METRICS_TOKEN", str) or None,
    "RETENTION": read("RETENTION_DAYS", lambda days: timedelta(days=float(days)) if days else None),
}

# The shop

CHECKOUT = read("CHECKOUT", str.lower, "orchestrated")
CHECKOUT_DEADLINE = read("CHECKOUT_DEADLINE", float, "900")
CURRENCY = read("CURRENCY", str.upper, "GBP")

PAYMENT_PROVIDER = read("PAYMENT_PROVIDER", str.lower)
PAYMENT_STEP_TIMEOUT = read("PAYMENT_STEP_TIMEOUT", float, "15" if PAYMENT_PROVIDER == "sandbox" else "60")
PAYMENT_WAIT = read("PAYMENT_WAIT", float, "600")
STRIPE_API_KEY = read("STRIPE_API_KEY", str)
STRIPE_WEBHOOK_SECRET = read("STRIPE_WEBHOOK_SECRET", str)
STRIPE_API_BASE = read("STRIPE_API_BASE", str, "https://api.stripe.com")

CARRIER = read("CARRIER", str.lower)
SHIPPING_STEP_TIMEOUT = read("SHIPPING_STEP_TIMEOUT", float, "60")
SHIP_FROM = read("SHIP_FROM", json.loads, "{}")
SHIPPING_PARCEL = read("SHIPPING_PARCEL", json.loads, '{"weight": 16}')
EASYPOST_API_KEY = read("EASYPOST_API_KEY", str)
EASYPOST_API_BASE = read("EASYPOST_API_BASE", str, "https://api.easypost.com/v2")

# Celery

CELERY_BROKER_URL = read("REDIS_URL", str)
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any] = {
    "ack_emulation": False,  # the sweep makes a lost message good
    "socket_timeout": 5,
    "socket_connect_timeout": 5,
    "health_check_interval": 5,
}
if not CELERY_BROKER_URL and "BROKER_DIR" in env:
    CELERY_BROKER_TRANSPORT = "sagaproject.folder_broker:Transport"
    CELERY_BROKER_URL = "filesystem://localhost"
    CELERY_BROKER_TRANSPORT_OPTIONS = dict.fromkeys(
        ["data_folder_in", "data_folder_out", "control_folder"], env["BROKER_DIR"]
    )
    CELERY_BROKER_TRANSPORT_OPTIONS["polling_interval"] = 0.02
    CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_RESULT_BACKEND = "django-db"
CELERY_DB_REUSE_MAX = 10_000
CELERY_TASK_QUEUES = [Queue("celery"), Queue("sweep", Exchange("sweep"), "sweep")]  # a worker takes both by default
CELERY_TASK_TIME_LIMIT = 2 * max(60, PAYMENT_STEP_TIMEOUT, SHIPPING_STEP_TIMEOUT)
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BEAT_SCHEDULE = {
    "payments.follow_up": {"task": "payments.follow_up", "schedule": 2},
    "shipping.follow_up": {"task": "shipping.follow_up", "schedule": 10},
}
