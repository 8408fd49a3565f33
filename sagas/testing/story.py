"""Puts what happened into words."""

import re
from collections.abc import Iterable
from itertools import groupby

from sagas.models import SagaInstance

MAX_SAGAS = 20


def condensed(lines: Iterable[str]) -> list[str]:
    """A run of lines that differ only in their attempt becomes one, with a count."""
    runs = (list(run) for _, run in groupby(lines, lambda line: re.sub(r" \(attempt \d+\)", "", line)))
    return [line for run in runs for line in (run if len(run) < 4 else [f"{run[0]} [{len(run)} times]"])]


def histories() -> str:
    """The newest sagas' histories, those that have not ended before the others."""
    newest = SagaInstance.objects.order_by("-id")
    sagas = [*newest.open()[:MAX_SAGAS], *newest.ended()[:MAX_SAGAS]][:MAX_SAGAS]
    lines = []
    for saga in sorted(sagas, key=lambda saga: saga.id):
        lines.append(f"History of {saga.type}, {saga.state}{f' ({saga.reason})' if saga.reason else ''}:")
        lines += [f"  {line}" for line in condensed(map(str, saga.history))]
    return "\n".join(lines)
