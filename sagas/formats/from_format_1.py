"""Converts the JSON of format 1, which release 0.1.0 wrote, to format 2. A key that is left out has its default."""

from typing import Any

Json = dict[str, Any]

KINDS = {"gate": "condition", "end": "on_end"}
NODE_KEYS = {
    "after": "predecessors",
    "action": "action_policy",
    "undo": "undo_policy",
    "insist": "is_subscriber",
    "undone_only": "only_if_compensated",
}
PROGRESS_KEYS = {
    "done": "succeeded",
    "serial": "last_number",
    "error": "latest_error",
    "cause": "undo_reason",
    "cause_error": "error_that_began_undo",
    "origin": "late_effect_of",
    "committed": "past_pivot",
    "recalled": "undone_by_parent",
    "watched": "parent_waits",
    "news": "pending_notification",
}
CALL_KEYS = {"epoch": "key_version", "unknown": "unknown_attempts"}
CLAIM_KEYS = {
    "token": "token",
    "message": "message_id",
    "task": "task_id",
    "mode": "database",
    "budget": "max_attempts",
}
PHASES = {"backoff": "backing_off"}
PHASES_IF_CLOSING = {"queued": "cleanup_queued", "running": "cleaning_up", "backoff": "cleanup_backing_off"}
PHASES_IF_BLOCKED = {
    "waiting": "blocked",
    "queued": "recheck_queued",
    "running": "rechecking",
    "backoff": "recheck_backing_off",
}


def plan(nodes: list[Json]) -> list[Json]:
    return [_node(node) for node in nodes]


def _node(old: Json) -> Json:
    node = _renamed(old, NODE_KEYS)
    if "kind" in node:
        node["kind"] = KINDS.get(node["kind"], node["kind"])
    for direction in ("action_policy", "undo_policy"):
        if node.get(direction):
            node[direction] = _renamed(node[direction], {"mode": "database"})
    return node


def progress(old: Json) -> Json:
    new = _renamed(old, PROGRESS_KEYS)
    new["calls"] = [_call(node, call) for node, call in new.pop("calls", {}).items()]
    new["join_counts"] = [[_call_id(node), count] for node, count in new.pop("ahead", {}).items()]
    new["key_versions"] = [[_call_id(node), version] for node, version in new.pop("epochs", {}).items()]
    new["pending_compensations"] = [[_call_id(node), version] for node, version in new.pop("owed", [])]
    ghosts = new.pop("ghosts", {})
    new["abandoned_attempts"] = {token: [_call_id(node), *rest] for token, (node, *rest) in ghosts.items()}
    heard = new.pop("heard", {})
    new["early_signals"] = {node: payload for node, payload in heard.items() if payload is not None}
    new["finished_waits"] = [int(node) for node, payload in heard.items() if payload is None]
    return new


def _call(node: str, old: Json) -> Json:
    call = _renamed(old, CALL_KEYS)
    call["id"] = _call_id(node)
    call["claim"] = {new: call.pop(key) for key, new in CLAIM_KEYS.items() if key in call}
    phase, closing, blocked = call.get("phase", "queued"), call.pop("closing", False), call.pop("blocked", False)
    phases = PHASES | (PHASES_IF_CLOSING if closing else PHASES_IF_BLOCKED if blocked else {})
    call["phase"] = phases.get(phase, phase)
    loose = call.pop("loose", "")
    return call | ({"open_children": True} if loose == ":children" else {"open_barrier": loose})


def _call_id(node: str | int) -> list[int]:
    return [int(node), 0]


def _renamed(old: Json, names: dict[str, str]) -> Json:
    return {names.get(key, key): value for key, value in old.items()}
