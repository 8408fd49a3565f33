class CallsEverywhere:
    """An atomic step notes its call in its own database, so each database needs the table."""

    def allow_migrate(self, db, app_label, **hints):
        return True if app_label == "upgrade" else None
