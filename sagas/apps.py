import pkgutil
from importlib import import_module

from django.apps import AppConfig, apps
from django.utils.module_loading import module_has_submodule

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
        for app in apps.get_app_configs():
            if app.module and module_has_submodule(app.module, "sagas"):
                import_definitions(f"{app.name}.sagas")


def import_definitions(name: str) -> None:
    """Import an app's `sagas.py`, or its `sagas/` package with all that is in it, except tests."""
    module = import_module(name)
    for submodule in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not submodule.name.startswith(("test_", "__")) and submodule.name not in ("tests", "conftest"):
            import_definitions(f"{name}.{submodule.name}")
