"""What is measured: the workloads, the contenders, and one trial of one on the other."""

import json
import os
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Workload:
    """Each step inserts one row through the ORM, and so does each compensation."""

    title: str
    sagas: int
    steps: int = 3
    atomic: bool | str = True
    fail_every: int = 10  # that share of sagas is refused at its last step, and compensated
    input_bytes: int = 0
    wait: float = 0  # seconds that each step spends on the network

    def fails(self, number):
        return number % self.fail_every == self.fail_every - 1

    def effects(self, numbers):
        return sum(2 * (self.steps - 1) if self.fails(number) else self.steps for number in numbers)


WORKLOADS = {
    "atomic": Workload("Three atomic steps", 3000),
    "plain": Workload("Three plain steps", 1000, atomic=False),
    "other": Workload("Three steps in another database", 1000, atomic="other"),
    "undone": Workload("Every saga compensated", 800, fail_every=1),
    "long": Workload("100 steps", 60, steps=100),
    "large": Workload("A 100 kB input", 400, input_bytes=100_000),
    "network": Workload("Steps that wait 50 ms", 800, atomic=False, wait=0.05),
}


@dataclass(frozen=True)
class Contender:
    title: str
    module: str
    stock: bool = False  # no tuning of Django's or Celery's settings
    options: dict = field(default_factory=dict)


CONTENDERS = {
    "sagas": Contender("This engine, recommended settings", "ours"),
    "dbos": Contender("DBOS, polling every 10 ms", "with_dbos"),
    "dbos-bulk": Contender("DBOS, polling every 200 ms", "with_dbos", options={"poll": 0.2}),
    "stock": Contender("This engine, stock settings", "ours", stock=True),
    "no-hand-off": Contender("This engine, hand-off off", "ours", options={"hand_off": False}),
    "dbos-once": Contender("DBOS, exactly-once steps", "with_dbos", options={"exactly_once": True}),
    "dbos-direct": Contender("DBOS with no queue, inside two callers", "with_dbos", options={"direct": True}),
    "textbook": Contender("Textbook chain, stock settings", "textbook", stock=True),
    "floor": Contender("The inserts alone, in one process", "floor"),
}


@dataclass(frozen=True)
class Trial:
    workload: Workload
    contender: Contender
    database_url: str
    redis_url: str
    server_pids: list
    latency_samples: int = 0

    def environment(self):
        return os.environ | {
            "TRIAL": json.dumps(asdict(self)),
            "DJANGO_SETTINGS_MODULE": "benchmarks.compare.settings",
            "C_FORCE_ROOT": "1",
        }

    @classmethod
    def current(cls):
        given = json.loads(os.environ["TRIAL"])
        return cls(**given | {"workload": Workload(**given["workload"]), "contender": Contender(**given["contender"])})
