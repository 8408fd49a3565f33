"""Judges one job by what it left in the books. It knows nothing of the engine."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

COMPLETED, UNDONE = "completed", "undone"  # what the application was told, kept in the books like any effect
LOST, STUCK, DOUBLED, WRONGLY_UNDONE = WRONGS = ("lost", "stuck", "doubled", "wrongly undone")


@dataclass
class Case:
    """One job: what was asked for, what it was promised, and what the books hold."""

    number: int
    kind: str
    effects: Iterable[str]  # those of a job that completes, once each
    final: str = ""  # the effect after which there is no way back
    must_undo: bool = False  # a step refuses it, or a cancel was accepted
    may_undo: bool = False  # its deadline passed, or a step ran out of attempts
    made: Counter[str] = field(default_factory=Counter)
    undone: Counter[str] = field(default_factory=Counter)


def verdict(case: Case) -> tuple[str, str]:
    """Return COMPLETED or UNDONE if all is well, and otherwise one of WRONGS with the reason."""
    made, undone, wanted = +case.made, +case.undone, {*case.effects, COMPLETED}
    if twice := {effect for books in (made, undone) for effect, times in books.items() if times > 1}:
        return DOUBLED, f"more than once: {sorted(twice)}"
    if unmade := undone - made:
        return WRONGLY_UNDONE, f"undone but never made: {sorted(unmade)}"
    if (undone or UNDONE in made) and (COMPLETED in made or case.final in made):
        return WRONGLY_UNDONE, "undone although it had completed or passed its pivot"
    if COMPLETED in made:
        if case.must_undo:
            return LOST, "completed after a refusal, a missed approval or an accepted cancel"
        if missing := wanted - set(made):
            return LOST, f"completed without {sorted(missing)}"
        if extra := set(made) - wanted:
            return DOUBLED, f"completed with effects that nobody asked for: {sorted(extra)}"
        return COMPLETED, ""
    if UNDONE in made:
        if left := set(made - undone) - {UNDONE}:
            return LOST, f"called undone, but these stand: {sorted(left)}"
        return (UNDONE, "") if case.must_undo or case.may_undo else (WRONGLY_UNDONE, "undone for no reason")
    return (STUCK, f"never ended, having made {sorted(made)}") if made else (LOST, "accepted, but never ran")
