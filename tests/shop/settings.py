"""The shop's own settings, with the sandboxes and a test database for each service."""

import atexit
import os
import shutil
import tempfile
from unittest import mock

folder = tempfile.mkdtemp(prefix="shop-tests-")
atexit.register(shutil.rmtree, folder)

environment = {
    "DATA_DIR": folder,
    "SECRET_KEY": "for tests only",
    "SITE_URL": "http://testserver",
    "DATABASE_URL": os.environ.get("TEST_DATABASE_URL", "sqlite://:memory:"),
    "BROKER_DIR": folder,
    "PAYMENT_PROVIDER": "sandbox",
    "CARRIER": "sandbox",
}
with mock.patch.dict(os.environ, environment, clear=True):
    from sagaproject.settings import *  # noqa: F403

for alias, config in DATABASES.items():  # noqa: F405
    name = f"{folder}/{alias}.sqlite3" if "sqlite" in config["ENGINE"] else f"test_{alias}_{os.getpid()}"
    config.update(TEST={"NAME": name, "DEPENDENCIES": []}, CONN_MAX_AGE=0)

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each test client would index every static file
