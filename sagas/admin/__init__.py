"""The admin pages for operators. To put it on another admin site, call `register(site)`."""

from django.contrib import admin

from sagas.admin.events import EventAdmin
from sagas.admin.overview import OverviewAdmin
from sagas.admin.sagas import SagaAdmin
from sagas.models import OutboxEvent, Overview, SagaInstance


def register(site: admin.AdminSite) -> None:
    site.register(Overview, OverviewAdmin)
    site.register(SagaInstance, SagaAdmin)
    site.register(OutboxEvent, EventAdmin)


register(admin.site)
