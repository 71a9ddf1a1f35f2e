"""Which pages and calls each role may use. `access` then limits which records it sees."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponseBase
from django.views.decorators.cache import cache_control
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request
from rest_framework.views import APIView

from webapp.accounts.models import Principal

View = Callable[..., HttpResponseBase]


def principal_of(request: HttpRequest | Request) -> Principal:
    """The person or token behind a request that has passed its permission check."""
    if not isinstance(request.user, Principal):
        raise PermissionDenied
    return request.user


class CanRead(BasePermission):
    message = "An ingest token can only upload and read its own uploads. Use a viewer's token."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, Principal) and request.user.can_read


class CanReadFleet(BasePermission):
    message = "A node's history tells of every team's jobs, so this needs a viewer who is not limited to some."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, Principal) and request.user.can_read and not request.user.is_limited


class CanReviewOrReadFleet(BasePermission):
    message = "Reading needs a viewer who is not limited to some jobs; changing needs the role reviewer or admin."

    def has_permission(self, request: Request, view: APIView) -> bool:
        needed = CanReadFleet() if request.method in SAFE_METHODS else CanReview()
        return needed.has_permission(request, view)


class CanUpload(BasePermission):
    message = "Uploads need the role reviewer, admin or ingest."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, Principal) and request.user.can_upload


class CanReview(BasePermission):
    message = "This needs the role reviewer or admin."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, Principal) and request.user.can_review


class IsAdmin(BasePermission):
    message = "This needs the role admin."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, Principal) and request.user.is_admin


class IsAdminOrReadOnly(BasePermission):
    message = "Reading needs the role viewer, reviewer or admin; changing needs admin."

    def has_permission(self, request: Request, view: APIView) -> bool:
        needed = CanRead() if request.method in SAFE_METHODS else IsAdmin()
        return needed.has_permission(request, view)


class CanReviewOrReadOnly(BasePermission):
    message = "Reading needs the role viewer, reviewer or admin; changing needs reviewer or admin."

    def has_permission(self, request: Request, view: APIView) -> bool:
        needed = CanRead() if request.method in SAFE_METHODS else CanReview()
        return needed.has_permission(request, view)


def _guard(allows: Callable[[Principal], bool]) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        @cache_control(private=True)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return redirect_to_login(request.get_full_path())
            if not allows(principal_of(request)):
                raise PermissionDenied
            return view(request, **arguments)

        return guarded

    return decorate


for_viewers = _guard(lambda principal: principal.can_read)
# A node's history tells of every team's jobs.
for_fleet_viewers = _guard(lambda principal: principal.can_read and not principal.is_limited)
for_reviewers = _guard(lambda principal: principal.can_review)
for_admins = _guard(lambda principal: principal.is_admin)
