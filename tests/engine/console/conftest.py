import io
import json
from unittest import mock

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import OperationalError, connections

from sagas import Retry, Saga, Step
from sagas.execution import outbox
from tests.engine.behaviour.conftest import h, own_registry
from tests.engine.console.helpers import spend

__all__ = ["h", "own_registry"]


@pytest.fixture
def checkout():
    def step(name, result=None, undo=None, **options):
        def compensate(ctx):
            pass

        compensate.__name__ = undo or ""
        return Step(lambda ctx: result, name=name, compensate=undo and compensate, **options)

    return Saga(
        "checkout",
        step("reserve", {"held": 2}, "release", atomic=True, reaches="RESERVED"),
        step("charge", {"id": "ch_1"}, "refund", retry=Retry(2, delay=60), compensate_retry=Retry(2)),
        step("ship", undo="recall"),
        step("confirm", pivot=True),
    )


@pytest.fixture
def stuck(h, checkout):
    """Makes checkouts that are FAILED: shipping broke, and then so did the refund."""

    def make(key=None, error="The bank is down", input=None):
        h.fail("ship", ConnectionError("No route to the carrier"))
        h.fail("charge", RuntimeError(error), times=2, compensation=True)
        instance = checkout.start(input, key=key)
        spend(h, 5)
        assert instance.state == "FAILED"
        return instance

    return make


@pytest.fixture
def staff(db, client):
    """Signs the client in as someone with just these permissions on sagas."""

    def sign_in(*permissions):
        user = User.objects.create(username=f"may-{'-'.join(permissions)}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=[f"{p}_sagainstance" for p in permissions]))
        client.force_login(user)
        return client

    return sign_in


@pytest.fixture
def cli():
    def run(*arguments):
        call_command("sagas", *map(str, arguments), stdout=(out := io.StringIO()), stderr=io.StringIO())
        return json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()

    return run


@pytest.fixture
def outage(h, monkeypatch):
    """Gives a block in which database "other" is down, as it has been since this process began."""
    h.run()

    def begin():
        monkeypatch.setattr(outbox, "_have_outbox", set())
        return mock.patch.object(connections["other"], "cursor", side_effect=OperationalError("Connection refused"))

    return begin
