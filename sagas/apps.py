from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules

# Importing these registers their checks, tasks and signal receivers, in this order.
REGISTERING_MODULES = (
    "sagas.checks",
    "sagas.transport.lifecycle",
    "sagas.tasks",
    "sagas.events.relay",
    "sagas.monitoring.listeners",
    "sagas.monitoring.housekeeping",
)


class SagasConfig(AppConfig):
    name = "sagas"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from sagas.execution import runtime  # these need the models
        from sagas.transport.publishing import CeleryRuntime

        runtime.current = CeleryRuntime()
        for module in REGISTERING_MODULES:
            import_module(module)
        autodiscover_modules("sagas")
