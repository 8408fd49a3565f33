"""Logs, traces, metrics, mail and retention."""
