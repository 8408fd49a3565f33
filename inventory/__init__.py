"""The catalogue and its stock. Other apps use `inventory.public`."""
