from django.contrib import admin
from django.urls import include, path

from payments.public import webhook_urls
from sagaproject.health import healthz

admin.site.site_header = admin.site.site_title = "Saga shop"

urlpatterns = [
    path("healthz", healthz),
    path("admin/", admin.site.urls),
    path("webhooks/", include(webhook_urls)),
    path("", include("sagas.urls")),
    path("", include("orders.urls")),
]
