"""The settings with which a `Cluster` can run, by name. `OPTIONS` is for each database."""

NO_HAND_OFF = {"SAGAS": {"HAND_OFF": False}}
RECOMMENDED = {
    "CELERY_RESULT_BACKEND": "django-db",
    "CELERY_DB_REUSE_MAX": 10_000,
    "CELERY_BROKER_TRANSPORT_OPTIONS": {"ack_emulation": False},
    "CELERY_TASK_TIME_LIMIT": 300,
    "OPTIONS": {"server_side_binding": True, "prepare_threshold": 1},
}
MAIN_CONFIGURATIONS = {
    "stock": {},
    "stock-chained": NO_HAND_OFF,
    "recommended": RECOMMENDED,
    "recommended-chained": RECOMMENDED | NO_HAND_OFF,
}
CONFIGURATIONS = MAIN_CONFIGURATIONS | {
    "pgbouncer": RECOMMENDED | {"OPTIONS": {"server_side_binding": True, "prepare_threshold": None}},
    "threads": {"CELERY_WORKER_POOL": "threads"},
}
