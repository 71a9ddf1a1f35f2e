from django.contrib.auth.views import LogoutView
from django.urls import include, path
from rest_framework.routers import SimpleRouter

from webapp.accounts import views
from webapp.api import people
from webapp.api.strict_input import with_strict_input

router = SimpleRouter()
router.register("people", people.PeopleViewSet, basename="api-person")
router.register("tokens", people.TokenViewSet, basename="api-token")

urlpatterns = [
    path("sign-in/", views.sign_in, name="sign-in"),
    path("sign-in/link/", views.sign_in_by_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(next_page="sign-in"), name="sign-out"),
    path("password/", views.set_password, name="password"),
    path("api/v1/", include(with_strict_input(router.urls))),
]
