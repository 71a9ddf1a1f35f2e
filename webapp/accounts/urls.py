from django.contrib.auth.views import LogoutView
from django.urls import path

from webapp.accounts import views

urlpatterns = [
    path("sign-in/", views.sign_in, name="sign-in"),
    path("sign-in/link/", views.sign_in_by_link, name="sign-in-link"),
    path("sign-in/oidc/", views.go_to_provider, name="sign-in-oidc"),
    path("sign-in/oidc/callback/", views.return_from_provider, name="sign-in-callback"),
    path("sign-out/", LogoutView.as_view(next_page="sign-in"), name="sign-out"),
    path("password/", views.set_password, name="password"),
]
