"""Applies decisions, and runs the attempts between them. It knows no broker: see `runtime`."""
