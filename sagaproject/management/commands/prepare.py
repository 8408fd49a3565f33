from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError

from orders import demo
from orders.models import Token
from sagaproject import environment


class Command(BaseCommand):
    help = "Migrate every database."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="also add the logins and catalogue that `up` offers")

    def handle(self, *args: Any, **options: Any) -> None:
        for alias in settings.DATABASES:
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
