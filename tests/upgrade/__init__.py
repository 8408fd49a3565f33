"""Today's code must take over whatever a release left behind.

`releases/NAME.json` was written by that release's own code, with `record.py`. It holds:

    migrations     the checksum of each released migration
    databases      the raw rows of each table
    queues         the messages in Redis, oldest first
    sagas          each saga's steps and results, as the release showed them
    calls_before   the calls that the release had made, with their idempotency keys
    calls_after    those that it went on to make when it was left to end everything itself

Never edit a recording, or make it again with later code: when a test here fails, write a migration.
To record the next release, fit `stage.py` to its internals, add a case to `cases.py` for whatever is new, and run
`record.py` on its commit. The tests import none of these three files.
"""
