"""Prometheus metrics. All are read from the database, so every process gives the same answer."""

import math
from collections.abc import Iterator
from itertools import accumulate

from django.db.models import Count
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from sagas import health
from sagas.core.progress import ENDED, State
from sagas.execution import runtime
from sagas.models import SagaInstance
from sagas.monitoring import tally
from sagas.storage.times import to_datetime

RECENT_SECONDS = 300


class SagaCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        checked, ended = health.check(), SagaInstance.objects.ended()
        states = dict.fromkeys(State.__members__, 0) | checked.states
        states |= {state: ended.filter(state=state).count() for state in ENDED}
        recent = ended.filter(state__in=ENDED, ended_at__gte=to_datetime(runtime.current.now() - RECENT_SECONDS))
        outcomes = dict.fromkeys(ENDED, 0) | dict(recent.values_list("state").annotate(count=Count("*")))
        queues = {queue.name or "(default)": queue for queue in checked.queues}
        sweep_age = math.inf if checked.sweep_age is None else checked.sweep_age
        outboxes = {alias: math.inf if age is None else age for alias, age in checked.unrelayed.items()}

        yield _gauge("instances", "Stored sagas.", "state", states)
        yield _gauge("ended_recently", "Sagas that ended in the last five minutes.", "state", outcomes)
        yield GaugeMetricFamily(
            "sagas_oldest_due_seconds", "How long the oldest work has been due.", checked.oldest_due
        )
        yield GaugeMetricFamily("sagas_sweep_age_seconds", "Time since a sweep began.", sweep_age)
        waiting, silence = ({name: getattr(q, part) for name, q in queues.items()} for part in ("waiting", "silence"))
        yield _gauge("queue_waiting", "Sagas that wait for a worker.", "queue", waiting)
        yield _gauge("queue_silence_seconds", "Time for which no marker has come through.", "queue", silence)
        yield _gauge("oldest_unrelayed_seconds", "Age of the oldest event not yet relayed.", "database", outboxes)
        yield from _steps()


def _gauge(name: str, help: str, label: str, samples: dict[str, int] | dict[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"sagas_{name}", help, labels=[label])
    for value, number in samples.items():
        gauge.add_metric([value], number)
    return gauge


def _steps() -> Iterator[Metric]:
    labels, bounds = ["saga", "step", "direction"], [*(str(float(bound)) for bound in tally.BOUNDS), "+Inf"]
    durations = HistogramMetricFamily("sagas_step_duration_seconds", "Time from claim to outcome.", labels=labels)
    failures = CounterMetricFamily("sagas_step_failures", "Attempts that did not succeed.", labels=[*labels, "kind"])
    for name, series in sorted(tally.update().steps.items()):
        durations.add_metric(
            name.split("/"), list(zip(bounds, accumulate(series.buckets), strict=True)), series.seconds
        )
        for kind, count in series.failures.items():
            failures.add_metric([*name.split("/"), kind], count)
    yield from (durations, failures)
