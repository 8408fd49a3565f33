"""Logs, traces, metrics and mail, and the housekeeping that follows a sweep."""
