"""The recorder still works on today's internals, so the next release can be recorded as it stands."""

import json
import shutil
import subprocess
import sys

import pytest

from sagas import formats
from tests.upgrade import recording

# It makes SQLite databases and a Redis of its own, whichever database the suite is on.
pytestmark = [
    pytest.mark.sqlite,
    pytest.mark.skipif(not shutil.which("redis-server"), reason="Redis is not installed."),
]


def test_the_recorder_records_todays_code(tmp_path):
    """The recorder itself fails if no case stores one of the keys of a plan or of progress."""
    command = [sys.executable, "-m", "tests.upgrade.record", "today", "--folder", tmp_path]
    subprocess.run(command, cwd=recording.ROOT, check=True, timeout=120)

    text = (tmp_path / "today.json").read_text(encoding="utf-8")
    recorded = json.loads(text)
    assert {row["format_version"] for row in recorded["databases"]["default"]["saga_instance"]} == {formats.CURRENT}
    assert all(recorded["queues"].values())
    assert recorded["calls_before"]
    assert recorded["calls_after"]
    assert f"{recording.ROOT}/" not in text
