"""The outside world: a provider with books of its own, which no saga's transaction covers. It needs no Django."""

import os
import time
from functools import cache
from typing import Any

import psycopg

# Each database that steps write to has this table too. There every write is a new row, so a repeat shows.
BOOKS = """CREATE TABLE books (key text PRIMARY KEY DEFAULT gen_random_uuid(), job integer, effect text,
           made integer DEFAULT 0, undone integer DEFAULT 0, barred boolean DEFAULT FALSE)"""
TOTALS = "SELECT job, effect, sum(made), sum(undone) FROM books GROUP BY job, effect"
LATENCY = 0.01  # between the effect and the answer: the moment at which a crash hurts most


@cache
def _connection() -> psycopg.Connection[Any]:
    bounded = "connect_timeout=5&keepalives_idle=5&keepalives_interval=2&tcp_user_timeout=10000"  # as any client is
    return psycopg.connect(f"{os.environ['PROVIDER_URL']}?{bounded}", autocommit=True)


def ask(sql: str, *params: object) -> list[Any]:
    try:
        cursor = _connection().execute(sql, params)
    except psycopg.OperationalError:
        _connection.cache_clear()
        raise
    return cursor.fetchall() if cursor.description else []


def make(job: int, effect: str, key: str, *, idempotent: bool = True) -> bool:
    """Have the effect, unless the key is barred. A call that is not idempotent has it again each time."""
    sql = """INSERT INTO books (key, job, effect, made) VALUES (%s, %s, %s, 1)
             ON CONFLICT (key) DO UPDATE SET made = books.made + %s WHERE NOT books.barred RETURNING made"""
    accepted = bool(ask(sql, key, job, effect, int(not idempotent)))
    time.sleep(LATENCY)
    return accepted


def bar(job: int, effect: str, key: str, *, undo: bool) -> bool:
    """Refuse the key from now on, undo what it did if asked to, and say whether it had done anything."""
    sql = """INSERT INTO books (key, job, effect, barred) VALUES (%s, %s, %s, TRUE) ON CONFLICT (key)
             DO UPDATE SET barred = TRUE, undone = greatest(books.undone, books.made * %s) RETURNING made"""
    return bool(ask(sql, key, job, effect, int(undo))[0][0])
