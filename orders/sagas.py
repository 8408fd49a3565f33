"""The engine imports this module, which brings in everything that orders define."""

from orders import checkout, choreography, mail

__all__ = ["checkout", "choreography", "mail"]
