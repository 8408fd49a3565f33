"""Where settings come from: the environment, over what `up` last wrote to the data folder."""

import json
import os
from pathlib import Path

DATA_DIR = Path(os.environ.get("DATA_DIR") or ".data").expanduser().absolute()
STACK_FILE = DATA_DIR / "stack.json"
SERVICES = ("inventory", "payments", "shipping")
DATABASE_VARIABLES = {"default": "DATABASE_URL"} | {name: f"{name.upper()}_DATABASE_URL" for name in SERVICES}


def given() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if value}


def saved() -> dict[str, str]:
    return dict(json.loads(STACK_FILE.read_text())) if STACK_FILE.exists() else {}


def save(values: dict[str, str]) -> None:
    draft = STACK_FILE.with_suffix(".draft")
    draft.touch(mode=0o600)
    draft.write_text(json.dumps(values, indent=2))
    draft.replace(STACK_FILE)


def current() -> dict[str, str]:
    local, values = saved(), given()
    # A data folder left beside a deployment must not lend it a secret or a sandbox.
    elsewhere = values.get("DATABASE_URL") not in (None, local.get("DATABASE_URL"))
    return values if elsewhere else local | values
