from dataclasses import replace
from functools import cache

from django.apps import AppConfig

from benchmarks.chaos import TIMEOUT
from sagas.core.plan import Plan, Policy


@cache
def hurried(policy: Policy) -> Policy:
    return replace(policy, timeout=min(policy.timeout or TIMEOUT, TIMEOUT))


class ChaosConfig(AppConfig):
    name = "benchmarks.chaos"

    def ready(self) -> None:
        """The one change to the code under test: no attempt has the default minute, which each kill would cost."""
        written = Plan.policy
        Plan.policy = lambda self, index, undo: hurried(written(self, index, undo))  # type: ignore[method-assign]
