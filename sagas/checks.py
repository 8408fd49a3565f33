"""System checks on the host's settings, as far as they bear on the engine's promises."""

from collections.abc import Iterator
from typing import Any

from celery import current_app
from django.conf import settings
from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connections

from sagas.conf import DEFAULTS
from sagas.core.plan import LOCK, Policy
from sagas.definition.registry import registry
from sagas.definition.steps import Remote
from sagas.storage.backends import backend_for


def _policies() -> Iterator[tuple[str, Policy, object]]:
    for saga in registry.values():
        for node, policy, function in saga.functions():
            if node.name != LOCK:
                yield f'Step "{node.name}" of saga "{saga.name}"', policy, function


@checks.register("sagas")
def check_databases(**kwargs: Any) -> list[checks.CheckMessage]:
    used = {policy.database: step for step, policy, _ in _policies() if policy.database} | {
        DEFAULT_DB_ALIAS: "The engine"
    }
    found: list[checks.CheckMessage] = []
    for alias, user in used.items():
        if alias not in connections:
            hint = "Add it to DATABASES, or correct atomic=."
            found.append(checks.Error(f'{user} uses the unknown database "{alias}".', hint, id="sagas.E001"))
        elif not backend_for(alias).is_supported:
            vendor, hint = connections[alias].vendor, "Use PostgreSQL, or SQLite for trying out."
            found.append(checks.Error(f'{user} uses the {vendor} database "{alias}".', hint, id="sagas.E002"))
    return found


@checks.register("sagas")
def check_setting(**kwargs: Any) -> list[checks.CheckMessage]:
    hint = f"The keys are {', '.join(DEFAULTS)}."
    unknown = [key for key in getattr(settings, "SAGAS", {}) if key not in DEFAULTS]
    return [checks.Error(f"SAGAS has the unknown key {key!r}.", hint, id="sagas.E003") for key in unknown]


@checks.register("sagas")
def check_time_limit(**kwargs: Any) -> list[checks.CheckMessage]:
    name = "task_soft_time_limit" if current_app.conf.task_soft_time_limit else "task_time_limit"
    limit = current_app.conf[name]
    hint = f"Raise {name}, or lower the timeout."
    too_long = {
        step: policy.timeout
        for step, policy, function in _policies()
        if limit and policy.timeout and policy.timeout > limit and not isinstance(function, Remote)
    }
    return [
        checks.Warning(f"{step} may take {timeout:g} s, but Celery's {name} is {limit:g} s.", hint, id="sagas.W001")
        for step, timeout in too_long.items()
    ]


@checks.register("sagas", deploy=True)
def check_deployment(**kwargs: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    if not current_app.conf.task_time_limit:
        hint = "Set it above the longest step's timeout."
        found.append(
            checks.Warning("Celery has no task_time_limit, so a hung step keeps its process.", hint, id="sagas.W002")
        )
    backend, options = backend_for(), settings.DATABASES[DEFAULT_DB_ALIAS].get("OPTIONS", {})
    if not backend.has_concurrent_writers:
        found.append(checks.Warning("On SQLite one hung step stops every saga.", "Use PostgreSQL.", id="sagas.W003"))
    if backend.can_prepare_statements and not options.get("server_side_binding"):
        hint = "Add 'server_side_binding': True and 'prepare_threshold': 2 to the database's OPTIONS (psycopg 3)."
        found.append(checks.Info("Sagas run faster with prepared statements.", hint, id="sagas.I001"))
    if (current_app.conf.broker_transport_options or {}).get("ack_emulation", True):
        hint = "If no other task of yours acks late, add 'ack_emulation': False to broker_transport_options."
        found.append(checks.Info("Sagas run faster without Redis's emulated acks.", hint, id="sagas.I002"))
    return found
