"""Cut the links between workers, PostgreSQL and Redis under load, and judge the effects. Needs root on Linux."""

import argparse
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.chaos import report
from benchmarks.chaos.faults import Broker, Fault
from benchmarks.chaos.stack import Stack
from benchmarks.chaos.trial import Trial, load
from sagaproject.servers import Postgres, Redis

SERVICES = ("inventory", "payments", "travel", "billing")  # each has a host, a worker and a queue
HOSTS = ("web", "orders", *SERVICES, "postgres", "redis")
CUTS = {
    "inventory from PostgreSQL": ("inventory", "postgres"),
    "payments from Redis": ("payments", "redis"),
    "billing from everything": ("billing", None),
    "orders, the sweep and beat from everything": ("orders", None),
    "Redis from everything": ("redis", None),
    "PostgreSQL from everything": ("postgres", None),
}
BURST, TRICKLE = 100, 0.1  # jobs just before a cut, and seconds between jobs during it
# So that PostgreSQL ends the transaction of a client that has vanished, and frees its row locks.
SERVER_KEEPALIVES = {"tcp_keepalives_idle": 5, "tcp_keepalives_interval": 2, "tcp_user_timeout": 10_000}
CLONE_NEWNET = 0x40000000


def ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True)


def address(host: str, end: int = 2) -> str:
    return f"10.0.{HOSTS.index(host)}.{end}"


class Network(ExitStack):
    """A namespace for each host, each joined to one that routes. None has a link to the machine's own network."""

    def namespace(self, host: str) -> str:
        return f"sagas-{os.getpid()}-{host}"

    def build(self) -> None:
        for host in ("router", *HOSTS):
            ip("netns", "add", self.namespace(host))
            self.callback(ip, "netns", "delete", self.namespace(host))
        router = partial(ip, "-n", self.namespace("router"))
        for host in HOSTS:
            there = partial(ip, "-n", self.namespace(host))
            router("link", "add", "name", host, "type", "veth", "peer", "name", "eth0", "netns", self.namespace(host))
            for side, device, end in ((router, host, 1), (there, "eth0", 2)):
                side("address", "add", f"{address(host, end)}/24", "dev", device)
                side("link", "set", "dev", device, "up")
            there("link", "set", "dev", "lo", "up")
            there("route", "add", "default", "via", address(host, 1))
        with self.on("router"):
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    @contextmanager
    def on(self, host: str) -> Iterator[None]:
        """Move this thread to the host. The processes and threads that it starts meanwhile stay there."""

        def enter(namespace: int) -> None:
            if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"Could not move to or from {host}'s namespace")

        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.namespace(host)}") as there:
            enter(there.fileno())
            try:
                yield
            finally:
                enter(home.fileno())

    def cut(self, host: str, other: str | None, seconds: float) -> None:
        """Drop packets silently, which is the hard case: neither end is told."""

        def rules(verb: str) -> None:
            ends = [address(host), address(other) if other else "all"]
            for source, target in (ends, ends[::-1]):
                ip("-n", self.namespace("router"), "rule", verb, "from", source, "to", target, "blackhole")

        rules("add")
        time.sleep(seconds)
        rules("delete")


class Partition(Trial):
    def load(self, jobs: int, faults: Sequence[Fault]) -> None:
        """One cut at a time, so that each has its own time to catch up."""
        subject = self.subject
        print("| Cut | Sagas started | Seconds from its repair until all had ended |\n| --- | --- | --- |")
        for fault in faults:
            before = len(subject.cases)
            self.start(before + jobs)
            repair = self.strike(fault)
            while not repair.done():
                subject.start(len(subject.cases))
                time.sleep(TRICKLE)
            self.wait(lambda: not subject.persist(subject.unfinished), every=0.5)
            print(f"| {fault.name} | {len(subject.cases) - before} | {time.monotonic() - repair.result():.0f} |")


def serve(stack: Stack, network: Network, bare: bool) -> dict[str, str]:
    with network.on("redis"):
        open_to_hosts = {"bind": "0.0.0.0", "protected-mode": "no"}
        stack.redis = stack.enter_context(Redis(stack.folder / "redis", options=open_to_hosts))
    with network.on("postgres"):
        options = {"listen_addresses": "*", **({} if bare else SERVER_KEEPALIVES)}
        stack.postgres = stack.enter_context(Postgres(stack.folder / "postgres", options=options))
        (stack.postgres.folder / "data/pg_hba.conf").write_text("host all all all trust\n")
        os.kill(stack.postgres.pid, signal.SIGHUP)
        urls = stack.urls()
    return {
        name: url.replace("127.0.0.1", address("redis" if name == "REDIS_URL" else "postgres"))
        for name, url in urls.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.partition", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=30, help="how long each cut lasts")
    parser.add_argument("--cuts", nargs="+", choices=[host for host, _ in CUTS.values()], help="default: all")
    parser.add_argument("--bare", action="store_true", help="leave out the keepalives and socket timeouts")
    given = parser.parse_args()
    if sys.platform != "linux" or os.geteuid() or not shutil.which("ip"):
        parser.error("Making network namespaces needs Linux, root and iproute2.")
    if given.seconds <= 0:
        parser.error("--seconds must be more than 0.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    folder = Path(tempfile.mkdtemp(prefix="partition-"))
    print(f"Logs and databases: {folder}\n")
    with Network() as network, Stack(folder) as stack:
        network.build()
        urls = serve(stack, network, given.bare)
        network.enter_context(network.on("web"))
        stack.configure(**urls, HAND_OFF="on", OWN_QUEUES=",".join(SERVICES), BARE="on" if given.bare else "")
        subject = load("engine.Engine", str(given.seed), BURST)
        stack.worker("orders", ["celery"], 2, partial(network.on, "orders"))
        stack.worker("sweeper", ["sweep"], 1, partial(network.on, "orders"))
        stack.beat(partial(network.on, "orders"))
        for service in SERVICES:
            stack.worker(service, [service], 2, partial(network.on, service))
        cuts = [
            Fault(name, host, partial(network.cut, host, other, given.seconds))
            for name, (host, other) in CUTS.items()
            if host in (given.cuts or HOSTS)
        ]
        result = Partition(stack, subject, Broker(urls["REDIS_URL"], ["celery"])).run(BURST, cuts)
    print(f"\n{report.table({'partition': result})}\n\n{report.details('partition', result)}")
    if result.clean:
        shutil.rmtree(folder)
    return 0 if result.clean else 1


if __name__ == "__main__":
    sys.exit(main())
