import json
import os
import signal
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from orders import demo
from sagaproject.environment import DATA_DIR
from sagaproject.launcher import LaunchError, Stack
from sagaproject.servers import ServerError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
BANNER = """\
The shop is up, with its data, logs and mail in {folder}

  Shop      {url}/
  API docs  {url}/api/docs
  Admin     {url}/admin/  (user admin, password {ADMIN_PASSWORD})

Place an order:

  curl {url}/api/orders -H 'Authorization: Bearer {DEMO_TOKEN}' -H 'Idempotency-Key: first' \
-H 'Content-Type: application/json' -d '{order}'

Ctrl-C stops everything."""


def port(text: str) -> int:
    if not (text.strip().isdecimal() and 0 < int(text) < 65536):
        raise ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def interrupt(*frame: object) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


class Command(BaseCommand):
    help = "Migrate, then run web, worker and beat on loopback, restarting any that dies."
    requires_system_checks: list[str] = []  # the settings that they check are this command's output

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=port, default=os.environ.get("PORT") or "8000", help="PORT, or 8000")
        parser.add_argument("--servers", action="store_true", help="use a private PostgreSQL and Redis")

    def handle(self, *args: Any, **options: Any) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, interrupt)
        stack = Stack(options["port"])
        try:
            with suppress(KeyboardInterrupt), stack.running(servers=options["servers"]):
                order = json.dumps(demo.order_body("paid"))
                self.say(BANNER.format(folder=DATA_DIR, url=stack.url, order=order, **stack.values))
                stack.supervise(self.say)
        except (LaunchError, ServerError) as error:
            raise CommandError(error) from error

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()
