"""The suite upgrades once. Each test then starts from the upgraded databases, and is rolled back."""

import os

import psycopg
import pytest
from django.core.management import call_command
from django.db import connections

from tests.upgrade import recording

RELEASE = "91bb731"


@pytest.fixture(scope="session")
def release():
    return recording.read(RELEASE)


@pytest.fixture(scope="session")
def tables_before(release, django_db_blocker):
    """Make the release's databases, and return their rows as this kind of database gives them back."""
    if url := os.environ.get("TEST_DATABASE_URL"):  # on SQLite, they are new files in a temporary folder
        with psycopg.connect(url, autocommit=True) as server:
            for connection in connections.all():
                server.execute(f"DROP DATABASE IF EXISTS {connection.settings_dict['NAME']}")
                server.execute(f"CREATE DATABASE {connection.settings_dict['NAME']}")
    with django_db_blocker.unblock():
        for alias in connections:
            recording.restore(release, alias)
        return {alias: recording.tables(alias) for alias in connections}


@pytest.fixture(scope="session")
def django_db_setup(tables_before, django_db_blocker):
    """Replaces pytest-django's, which would make empty databases with today's tables."""
    with django_db_blocker.unblock():
        for alias in connections:
            call_command("migrate", database=alias, verbosity=0)
    yield
    with django_db_blocker.unblock():
        connections.close_all()
