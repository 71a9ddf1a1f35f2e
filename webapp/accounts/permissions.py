"""Which pages and calls each role may use. `access` then limits which records it sees."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponseBase
from django.views.decorators.cache import cache_control
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request
from rest_framework.views import APIView

from webapp.accounts.models import Principal
from webapp.accounts.sessions import ask_to_sign_in

View = Callable[..., HttpResponseBase]


def principal_of(request: HttpRequest | Request) -> Principal:
    """The person or token behind a request that has passed its permission check."""
    if not isinstance(request.user, Principal):
        raise PermissionDenied
    return request.user


class RolePermission(BasePermission):
    """A subclass names the property of `Principal` that a read needs, and the one that a change needs."""

    to_read: str
    to_change: str

    def has_permission(self, request: Request, view: APIView) -> bool:
        needed = self.to_read if request.method in SAFE_METHODS else self.to_change
        return isinstance(request.user, Principal) and bool(getattr(request.user, needed))


class CanRead(RolePermission):
    message = "An ingest token can only upload and read its own uploads. Use a viewer's token."
    to_read = to_change = "can_read"


class CanReadFleet(RolePermission):
    message = "A node's history tells of every team's jobs, so this needs a viewer who is not limited to some."
    to_read = to_change = "can_read_fleet"


class CanUpload(RolePermission):
    message = "Uploads need the role reviewer, admin or ingest."
    to_read = to_change = "can_upload"


class CanReview(RolePermission):
    message = "This needs the role reviewer or admin."
    to_read = to_change = "can_review"


class IsAdmin(RolePermission):
    message = "This needs the role admin."
    to_read = to_change = "is_admin"


class CanReviewOrReadFleet(RolePermission):
    message = "Reading needs a viewer who is not limited to some jobs; changing needs the role reviewer or admin."
    to_read, to_change = "can_read_fleet", "can_review"


class CanReviewOrReadOnly(RolePermission):
    message = "Reading needs the role viewer, reviewer or admin; changing needs reviewer or admin."
    to_read, to_change = "can_read", "can_review"


class IsAdminOrReadFleet(RolePermission):
    message = "Reading needs a viewer who is not limited to some jobs; changing needs the role admin."
    to_read, to_change = "can_read_fleet", "is_admin"


class IsAdminOrReadOnly(RolePermission):
    message = "Reading needs the role viewer, reviewer or admin; changing needs admin."
    to_read, to_change = "can_read", "is_admin"


def _guard(allows: Callable[[Principal], bool]) -> Callable[[View], View]:
    """A decorator for pages. A stranger is sent to sign in, and a role that falls short gets a 403."""

    def decorate(view: View) -> View:
        @wraps(view)
        @cache_control(private=True)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return ask_to_sign_in(request)
            if not allows(principal_of(request)):
                raise PermissionDenied
            return view(request, **arguments)

        return guarded

    return decorate


for_viewers = _guard(lambda principal: principal.can_read)
for_fleet_viewers = _guard(lambda principal: principal.can_read_fleet)
for_reviewers = _guard(lambda principal: principal.can_review)
for_admins = _guard(lambda principal: principal.is_admin)
