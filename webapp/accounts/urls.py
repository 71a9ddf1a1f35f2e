from django.contrib.auth.views import LogoutView
from django.urls import include, path
from rest_framework.routers import SimpleRouter

from webapp.accounts import api, views
from webapp.api.strict import refusing_the_unknown

router = SimpleRouter()
router.register("people", api.PeopleViewSet, basename="api-person")
router.register("tokens", api.TokenViewSet, basename="api-token")

urlpatterns = [
    path("sign-in/", views.sign_in, name="sign-in"),
    path("sign-in/link/", views.sign_in_by_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(next_page="sign-in"), name="sign-out"),
    path("password/", views.set_password, name="password"),
    path("api/v1/", include(refusing_the_unknown(router.urls))),
]
