from django.urls import path

from orders import views
from orders.api import api

urlpatterns = [
    path("", views.front, name="front"),
    path("track/<slug:token>", views.tracking, name="tracking"),
    path("api/", api.urls),
]
