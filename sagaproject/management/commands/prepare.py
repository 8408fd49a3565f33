from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from django.db.migrations.executor import MigrationExecutor

from orders import demo
from orders.models import Token
from sagaproject import environment


def is_migrated(alias: str) -> bool:
    executor = MigrationExecutor(connections[alias])
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


class Command(BaseCommand):
    help = "Migrate every database."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="also add the logins and catalogue that `up` offers")

    def handle(self, *args: Any, **options: Any) -> None:
        for alias in settings.DATABASES:
            if not (options["demo"] and is_migrated(alias)):  # `up` should start quickly; a deploy gets migrate's hooks
                call_command("migrate", database=alias, verbosity=options["verbosity"])
        if options["demo"]:
            self.add_demo(environment.current())

    def add_demo(self, values: dict[str, str]) -> None:
        if not {"ADMIN_PASSWORD", "DEMO_TOKEN"} <= values.keys():
            raise CommandError("--demo needs ADMIN_PASSWORD and DEMO_TOKEN, which `up` makes.")
        if not User.objects.filter(username="admin").exists():
            User.objects.create_superuser("admin", password=values["ADMIN_PASSWORD"])
        Token.objects.issue(demo.customer(), values["DEMO_TOKEN"])
        demo.stock_catalogue()
