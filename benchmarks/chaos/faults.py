"""The faults. Each strikes, and then puts things right as an operator would."""

import json
import random
import signal
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil
import redis

from benchmarks.chaos import TIMEOUT
from benchmarks.chaos.marks import mark
from benchmarks.chaos.stack import Process, Stack

AIM = 0.5  # seconds for which a fault waits to catch its worker inside a task


@dataclass(frozen=True)
class Fault:
    name: str
    target: str  # no other fault touches it meanwhile
    strike: Callable[[], None]
    ready: Callable[[], object] = lambda: True  # whether there is anything to strike yet


class Broker:
    """Looks into the queues, and remembers messages so that they can be delivered again."""

    def __init__(self, url: str, queues: list[str]) -> None:
        self.client, self.queues = redis.Redis.from_url(url, socket_timeout=0.5, retry=None), queues
        self.seen: deque[tuple[str, bytes | str]] = deque(maxlen=1000)

    def backlog(self) -> int:
        """How many messages wait. While Redis is down none do, so jobs are started then too."""
        with suppress(redis.RedisError):
            return sum(self.client.llen(queue) for queue in self.queues)
        return 0

    def remember(self) -> None:
        with suppress(redis.RedisError):
            for queue in self.queues:
                self.seen.extend((queue, message) for message in self.client.lrange(queue, 0, 19))


class Faults:
    def __init__(self, stack: Stack, broker: Broker, seed: str) -> None:
        self.stack, self.broker, self.random = stack, broker, random.Random(seed)
        self.client = redis.Redis.from_url(stack.redis.url)

    def draw(self, count: int) -> list[Fault]:
        """Every kind once, then more by weight, in a seeded order."""
        kinds: dict[tuple[str, str, Callable[[str, random.Random], None]], int] = {
            ("kill a child", "worker", self.kill_child): 20,
            ("kill a worker", "worker", partial(self.restart, warm=False)): 10,
            ("pause a worker", "worker", self.pause): 8,
            ("duplicate messages", "redis", self.duplicate): 16,
            ("flush Redis", "redis", self.flush): 10,
            ("crash PostgreSQL", "postgres", partial(self.restart_server, how=signal.SIGQUIT)): 4,
            ("kill Redis", "redis", partial(self.restart_server, how=signal.SIGKILL)): 5,
            ("kill beat", "beat", partial(self.restart, warm=False)): 4,
            ("pause a child", "worker", self.pause_child): 8,
            ("restart PostgreSQL", "postgres", partial(self.restart_server, how=signal.SIGINT)): 4,
            ("freeze Redis", "redis", self.freeze): 3,
            ("restart a worker warmly", "worker", partial(self.restart, warm=True)): 3,
        }
        drawn = [*kinds, *self.random.choices(list(kinds), list(kinds.values()), k=count)][:count]
        self.random.shuffle(drawn)
        workers = [name for name in self.stack.processes if name != "beat"]
        shares = [3 if name.startswith("worker") else 1 for name in workers]
        faults = []
        for name, kind, strike in drawn:
            target = self.random.choices(workers, shares)[0] if kind == "worker" else kind
            own = random.Random(self.random.random())  # faults overlap, so they cannot share a generator
            ready = partial(self.consumes, target) if kind == "worker" else lambda: True
            faults.append(Fault(name, target, partial(strike, target, own), ready))
        return faults

    def process(self, target: str) -> Process:
        return self.stack.processes[target]

    def consumes(self, target: str) -> bool:
        return mark("ready", self.process(target).popen.pid).exists()

    def aim(self, target: str) -> list[psutil.Process]:
        """The worker's children that are inside a task, or all of them if none is within a moment."""
        children, until = [], time.monotonic() + AIM
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(self.process(target).popen.pid).children()
        while children and time.monotonic() < until:
            if busy := [child for child in children if mark("busy", child.pid).exists()]:
                return busy
            time.sleep(0.002)
        return children

    def signal_child(self, target: str, how: signal.Signals) -> psutil.Process:
        while True:
            for child in self.aim(target):
                with suppress(psutil.NoSuchProcess):
                    if child.status() != psutil.STATUS_ZOMBIE:
                        child.send_signal(how)
                        return child
            self.stack.revive(target)
            time.sleep(0.05)

    def kill_child(self, target: str, random: random.Random) -> None:
        self.signal_child(target, signal.SIGKILL)

    def pause_child(self, target: str, random: random.Random) -> None:
        child = self.signal_child(target, signal.SIGSTOP)
        time.sleep(TIMEOUT + random.uniform(0.5, 3))
        with suppress(psutil.NoSuchProcess):
            child.resume()

    def pause(self, target: str, random: random.Random) -> None:
        self.aim(target)
        self.process(target).signal_group(signal.SIGSTOP)
        time.sleep(TIMEOUT + random.uniform(0.5, 3))
        self.process(target).signal_group(signal.SIGCONT)

    def restart(self, target: str, random: random.Random, warm: bool) -> None:
        self.aim(target)
        self.process(target).popen.send_signal(signal.SIGTERM if warm else signal.SIGKILL)
        self.process(target).stop(grace=4 * TIMEOUT)
        self.process(target).start()

    def restart_server(self, target: str, random: random.Random, how: signal.Signals) -> None:
        server = getattr(self.stack, target)
        server.stop(how)
        time.sleep(random.uniform(0, 1))
        server.start()

    def freeze(self, target: str, random: random.Random) -> None:
        server = psutil.Process(self.stack.redis.pid)
        server.suspend()
        time.sleep(random.uniform(0.5, 2))
        server.resume()

    def flush(self, target: str, random: random.Random) -> None:
        self.client.flushall()

    def duplicate(self, target: str, random: random.Random) -> None:
        """Deliver again the newest messages, which race their twins, and some from long ago."""
        seen = list(self.broker.seen)
        for queue, text in seen[-15:] + random.choices(seen, k=15):
            message = json.loads(text)
            message["properties"]["delivery_tag"] = str(uuid.uuid4())  # the same task id, as when a publish is retried
            random.choice([self.client.lpush, self.client.rpush])(queue, json.dumps(message))
