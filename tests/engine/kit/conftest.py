from tests.engine.behaviour.conftest import h, own_registry

__all__ = ["h", "own_registry"]
