"""Changes that can be undone."""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from reliability.models import Change
from reliability.review.changes import undoable
from reliability.review.undo import obstacle, undo
from webapp.accounts.permissions import CanReviewOrReadFleet, principal_of
from webapp.api.overrides import ReasonSerializer, reason_in


def as_one_change(view: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
    """Make all that the call does one change, and name it in the answer. Apply it with `method_decorator`."""

    def recorded(request: Request, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with undoable(principal_of(request)) as change:
            response = view(request, *args, **kwargs)
        if change.steps:
            response["Firstfault-Change"] = change.pk
        return response

    return recorded


class UndoableChangeSerializer(serializers.ModelSerializer[Change]):
    obstacle = serializers.SerializerMethodField(help_text="Why it cannot be undone now. Null if it can.")

    class Meta:
        model = Change
        fields = ["id", "at", "actor", "undone_at", "undone_by", "obstacle"]

    def get_obstacle(self, change: Change) -> str | None:
        return obstacle(change) or None


class ChangeViewSet(mixins.RetrieveModelMixin, viewsets.GenericViewSet[Change]):
    """All that one request did to incidents, outages or reason patterns.

    The answer to such a request has the id in the header `Firstfault-Change`, unless nothing changed.
    `audit/?change=ID` lists what it did.
    """

    queryset = Change.objects.all()
    serializer_class = UndoableChangeSerializer
    permission_classes = [CanReviewOrReadFleet]

    @extend_schema(request=ReasonSerializer)
    @action(detail=True, methods=["post"])
    def undo(self, request: Request, pk: str) -> Response:
        """Put back all that it changed. 409, with nothing undone, if that would overwrite a later change."""
        return Response(self.get_serializer(undo(principal_of(request), self.get_object(), reason_in(request))).data)
