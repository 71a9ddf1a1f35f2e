from django.urls import path, re_path

from webapp.attribution_protocol import views

urlpatterns = [
    path("healthz", views.health),
    path("attributor", views.create),
    path("attributor/<att_id>", views.delete),
    path("attributor/<att_id>/observation", views.submit),
    path("attributor/<att_id>/attribution", views.fetch),
    re_path("", views.not_found),
]
