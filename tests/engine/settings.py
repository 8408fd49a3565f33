"""The testbed's project, with one app in which steps leave their effects."""

from testbed.settings import *  # noqa: F403

INSTALLED_APPS = [*INSTALLED_APPS, "tests.engine.lab"]  # noqa: F405
