"""The phases of a call, and the legal moves between them. The state diagram in the docs is drawn from `MOVES`."""

from enum import StrEnum


class Phase(StrEnum):
    NEW = "new"  # never stored
    QUEUED = "queued"  # for a worker; `due` is when its message was sent
    RUNNING = "running"  # `due` is the attempt's timeout
    BACKING_OFF = "backing_off"  # `due` is the next attempt
    WAITING = "waiting"  # for a signal, a timer, children or locks; `due` is when the wait ends, if it does
    STUCK = "stuck"  # waiting for a person
    SETTLED = "settled"  # it succeeded, or will not be tried again; never stored

    # A child needs a person. The saga stays FAILED while a worker checks whether that is still so.
    BLOCKED = "blocked"
    RECHECK_QUEUED = "recheck_queued"
    RECHECKING = "rechecking"
    RECHECK_BACKING_OFF = "recheck_backing_off"

    # Before a call counts as failed, its open barrier is closed or its open children are cancelled.
    CLEANUP_QUEUED = "cleanup_queued"
    CLEANING_UP = "cleaning_up"
    CLEANUP_BACKING_OFF = "cleanup_backing_off"


class Move(StrEnum):
    ENQUEUE = "enqueue"
    CLAIM = "claim"
    BACK_OFF = "back off"
    WAIT = "wait"
    BLOCK = "block"
    CLEAN_UP = "clean up"
    ESCALATE = "escalate"
    SETTLE = "settle"


_AFTER_AN_ATTEMPT = {
    Move.SETTLE: Phase.SETTLED,
    Move.BACK_OFF: Phase.BACKING_OFF,
    Move.WAIT: Phase.WAITING,
    Move.BLOCK: Phase.BLOCKED,
    Move.CLEAN_UP: Phase.CLEANUP_QUEUED,
    Move.ESCALATE: Phase.STUCK,
    Move.ENQUEUE: Phase.QUEUED,
}

MOVES: dict[Phase, dict[Move, Phase]] = {
    Phase.NEW: {Move.ENQUEUE: Phase.QUEUED, Move.WAIT: Phase.WAITING, Move.ESCALATE: Phase.STUCK},
    Phase.QUEUED: {
        Move.CLAIM: Phase.RUNNING,
        Move.ENQUEUE: Phase.QUEUED,
        Move.CLEAN_UP: Phase.CLEANUP_QUEUED,
        Move.SETTLE: Phase.SETTLED,
    },
    Phase.RUNNING: _AFTER_AN_ATTEMPT,
    Phase.BACKING_OFF: {Move.ENQUEUE: Phase.QUEUED, Move.CLEAN_UP: Phase.CLEANUP_QUEUED, Move.SETTLE: Phase.SETTLED},
    Phase.WAITING: {
        Move.ENQUEUE: Phase.QUEUED,
        Move.CLEAN_UP: Phase.CLEANUP_QUEUED,
        Move.ESCALATE: Phase.STUCK,
        Move.SETTLE: Phase.SETTLED,
    },
    Phase.STUCK: {
        Move.ENQUEUE: Phase.QUEUED,
        Move.WAIT: Phase.WAITING,
        Move.CLEAN_UP: Phase.CLEANUP_QUEUED,
        Move.SETTLE: Phase.SETTLED,
    },
    Phase.BLOCKED: {Move.ENQUEUE: Phase.RECHECK_QUEUED, Move.CLEAN_UP: Phase.CLEANUP_QUEUED},
    Phase.RECHECK_QUEUED: {
        Move.CLAIM: Phase.RECHECKING,
        Move.ENQUEUE: Phase.RECHECK_QUEUED,
        Move.CLEAN_UP: Phase.CLEANUP_QUEUED,
    },
    Phase.RECHECKING: {
        **_AFTER_AN_ATTEMPT,
        Move.BACK_OFF: Phase.RECHECK_BACKING_OFF,
        Move.ENQUEUE: Phase.RECHECK_QUEUED,
    },
    Phase.RECHECK_BACKING_OFF: {Move.ENQUEUE: Phase.RECHECK_QUEUED, Move.CLEAN_UP: Phase.CLEANUP_QUEUED},
    Phase.CLEANUP_QUEUED: {
        Move.CLAIM: Phase.CLEANING_UP,
        Move.ENQUEUE: Phase.CLEANUP_QUEUED,
        Move.SETTLE: Phase.SETTLED,
    },
    Phase.CLEANING_UP: {
        Move.SETTLE: Phase.SETTLED,
        Move.BACK_OFF: Phase.CLEANUP_BACKING_OFF,
        Move.ESCALATE: Phase.STUCK,
    },
    Phase.CLEANUP_BACKING_OFF: {Move.ENQUEUE: Phase.CLEANUP_QUEUED, Move.SETTLE: Phase.SETTLED},
}

# The phases that have something in common.
IN_A_QUEUE = frozenset({Phase.QUEUED, Phase.RECHECK_QUEUED, Phase.CLEANUP_QUEUED})
ON_A_WORKER = frozenset({Phase.RUNNING, Phase.RECHECKING, Phase.CLEANING_UP})
BETWEEN_ATTEMPTS = frozenset({Phase.BACKING_OFF, Phase.RECHECK_BACKING_OFF, Phase.CLEANUP_BACKING_OFF})
IN_A_WAIT = frozenset({Phase.WAITING, Phase.BLOCKED})
IN_CLEANUP = frozenset({Phase.CLEANUP_QUEUED, Phase.CLEANING_UP, Phase.CLEANUP_BACKING_OFF})
BEHIND_A_FAILED_CHILD = frozenset({Phase.BLOCKED, Phase.RECHECK_QUEUED, Phase.RECHECKING, Phase.RECHECK_BACKING_OFF})
NEEDS_A_PERSON = BEHIND_A_FAILED_CHILD | {Phase.STUCK}


class IllegalMove(Exception):
    """A bug in the engine. Nothing is written."""


def after(phase: Phase, move: Move) -> Phase:
    try:
        return MOVES[phase][move]
    except KeyError:
        raise IllegalMove(f"A call that is {phase} cannot {move}.") from None
