"""Today's code must take over whatever a release left behind.

`releases/NAME.json` was written by that release's own code, with `record.py`. It holds:

    migrations     the checksum of each released migration
    databases      the raw rows of each table
    queues         the messages in Redis, oldest first
    sagas          each saga's steps and results, as the release showed them
    calls_before   the calls that the release had made, with their idempotency keys
    calls_after    those that it went on to make when it was left to end everything itself

Never edit a recording, or make it again with later code: when a test here fails, write a migration.

To record the next release, run `python -m tests.upgrade.record NAME` on its commit. `RELEASE` in `conftest.py` names
the recording that the tests read.

The recorder is `record.py`, `cases.py` and `stage.py`. No test imports them, but `test_recorder.py` runs them into a
temporary folder. When that fails, fit `stage.py` to the engine's internals, or add a case to `cases.py` for the key
that it names. A new case needs its ending in `endings.py` once a release has recorded it. No case has a turn other
than 0, because nothing can make one yet.
"""
