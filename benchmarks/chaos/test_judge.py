"""The chaos run is only as good as its judge, which must see every kind of wrong outcome."""

from collections import Counter

import pytest

from benchmarks.chaos.judge import Case, verdict


@pytest.mark.parametrize(
    ("made", "undone", "promise", "expected"),
    [
        ("charge confirm completed", "", "", "completed"),
        ("charge confirm completed", "", "may_undo", "completed"),
        ("charge undone", "charge", "must_undo", "undone"),
        ("charge undone", "charge", "may_undo", "undone"),
        ("", "", "", "lost"),
        ("confirm completed", "", "", "lost"),
        ("charge undone", "", "must_undo", "lost"),
        ("charge confirm completed", "", "must_undo", "lost"),
        ("charge", "", "", "stuck"),
        ("charge", "charge", "must_undo", "stuck"),
        ("charge charge confirm completed", "", "", "doubled"),
        ("charge confirm completed completed", "", "", "doubled"),
        ("charge car confirm completed", "", "", "doubled"),
        ("charge undone", "charge charge", "must_undo", "doubled"),
        ("charge undone", "charge", "", "wrongly undone"),
        ("undone", "charge", "must_undo", "wrongly undone"),
        ("charge confirm completed", "charge", "", "wrongly undone"),
        ("charge confirm undone", "charge", "may_undo", "wrongly undone"),
    ],
)
def test_the_judge_names_what_the_books_show(made, undone, promise, expected):
    case = Case(0, "order", ["charge", "confirm"], "confirm", promise == "must_undo", promise == "may_undo")
    case.made, case.undone = Counter(made.split()), Counter(undone.split())
    assert verdict(case)[0] == expected
