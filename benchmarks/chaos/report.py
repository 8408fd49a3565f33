"""Results as the tables that docs/chaos.md shows."""

from collections import Counter
from collections.abc import Iterable, Mapping

from benchmarks.chaos.judge import COMPLETED, UNDONE, WRONGS
from benchmarks.chaos.trial import Result

SHOWN = 5  # problems for each trial


def table(results: Mapping[str, Result]) -> str:
    verdicts = (COMPLETED, UNDONE, *WRONGS)
    head = ["", "Sagas", "Faults", "Attempts cut short", "Needed a person", *map(str.capitalize, verdicts)]
    rows: list[Iterable[object]] = [[*head, "Other mismatches", "Seconds"], ["---"] * (len(head) + 2)]
    for name, result in results.items():
        sizes = [result.verdicts.total(), result.faults.total(), result.interruptions, result.helped]
        numbers = [*sizes, *(result.verdicts[each] for each in verdicts), len(result.mismatches), result.seconds]
        rows.append([name, *(f"{number:,.0f}" for number in numbers)])
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def details(name: str, result: Result) -> str:
    found = [*result.problems[:SHOWN], *result.mismatches[:SHOWN]]
    if result.exits:
        found.append(f"exited by themselves and were started again: {listed(Counter(result.exits))}")
    return "\n  ".join([f"{name}: {'clean' if result.clean else 'WRONG'} after {result.seconds:.0f} s", *found])


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.most_common())
