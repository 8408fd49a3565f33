from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError

from orders.models import Token


class Command(BaseCommand):
    help = "Print a new API token, creating the user if needed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("user")
        parser.add_argument("--staff", action="store_true", help="make the user staff, who may change products")
        parser.add_argument("--email", help="where the user's receipts go")

    def handle(self, *args: Any, **options: Any) -> None:
        name = User.normalize_username(options["user"].strip())
        changes = {"is_staff": options["staff"], "email": options["email"]}
        changes = {field: value for field, value in changes.items() if value}
        new = {"password": make_password(None), **changes}
        try:
            User(username=name, **new).clean_fields()
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from error
        user, _ = User.objects.update_or_create(username=name, defaults=changes, create_defaults=new)
        if not user.is_active:
            raise CommandError(f"{name} has been deactivated, so a token would not work.")
        self.stdout.write(Token.objects.issue(user))
