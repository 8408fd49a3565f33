"""Runs sagas on real servers and workers while breaking them, then judges the effects. See docs/chaos.md."""

TIMEOUT = 3.0  # seconds for any attempt, so that one that was killed is given up soon
