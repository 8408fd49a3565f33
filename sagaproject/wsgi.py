"""The web process, for `gunicorn sagaproject.wsgi`."""

import os

from django.core.management import call_command
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "sagaproject.settings")

application = get_wsgi_application()
# Like the worker, refuse to start with a secret, a database or a provider missing.
call_command("check")
