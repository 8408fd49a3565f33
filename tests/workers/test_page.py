import re

from testbed.cluster import ROOT


def test_each_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    sources = "".join(path.read_text() for path in ROOT.glob("tests/workers/test_*.py"))
    assert named
    assert named <= set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE))
