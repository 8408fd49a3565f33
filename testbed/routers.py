class OnlyOwnAppsInOther:
    """A strict host: it allows none of the engine's tables in its second database."""

    def allow_migrate(self, db, app_label, **hints):
        return db == "default" or app_label in ("lab", "stage")
