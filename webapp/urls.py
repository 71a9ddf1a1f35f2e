from django.urls import include, path

from webapp.api.monitoring import MetricsView, health, readiness

handler500 = "webapp.pages.responses.server_error"

urlpatterns = [
    path("healthz", health),
    path("readyz", readiness),
    path("metrics", MetricsView.as_view()),
    path("", include("webapp.accounts.urls")),
    path("v2/", include("webapp.attribution_protocol.urls")),
    path("latest/", include("webapp.attribution_protocol.urls")),
    path("api/v1/", include("webapp.api.urls")),
    path("", include("webapp.pages.urls")),
]
