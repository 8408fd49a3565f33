"""The engine-only project."""
