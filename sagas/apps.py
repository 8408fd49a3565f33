from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class SagasConfig(AppConfig):
    name = "sagas"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        for module in ("sagas.checks", "sagas.tasks", "sagas.engine.lifecycle"):
            import_module(module)
        autodiscover_modules("sagas")
