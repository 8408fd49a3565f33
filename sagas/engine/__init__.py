"""Applies the core's decisions to the database and the broker, and runs users' code between them."""
