"""What has changed in a list since a cursor."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import msgspec
from django.db.models import Q, QuerySet, prefetch_related_objects
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view, inline_serializer
from more_itertools import flatten
from rest_framework import serializers, status
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.models import Attempt
from reliability.incidents.advice import update_actions
from reliability.models import PolledList
from reliability.nodes.status import NodeSummary, machines, node_summaries
from reliability.polling.log import Changes, Cursor, CursorExpiredError, changes_since, merge_targets, newest_cursor
from reliability.redaction import redact_incidents
from webapp.accounts.access import (
    listed_incidents,
    own_attempts,
    visible_attempts,
    visible_departures,
    visible_incidents,
)
from webapp.accounts.permissions import CanRead, CanReadFleet, principal_of
from webapp.api.incidents import IncidentSerializer
from webapp.api.jobs import AttemptSerializer, AttemptViewSet
from webapp.api.outages import OutageSerializer, OutageViewSet
from webapp.api.policies import IdPagination
from webapp.api.requests import cluster_named, validated
from webapp.api.schema import schema_of

DESCRIPTION = """Call it without `cursor` to get one, read the whole list, and then poll with the newest cursor.

Each row comes as it is now, and may come again. A cursor lasts for seven days. After that, or after a backup has been
restored, the answer is 410: begin again. Do so too when your own rights have changed."""


class CursorExpired(APIException):
    status_code = status.HTTP_410_GONE
    default_detail = (
        "The cursor is more than seven days old, or a backup has been restored since. "
        "Call this without a cursor to get a new one, and then read the whole list again."
    )


class RemovedRow(msgspec.Struct):
    """`gone` is for a row that was deleted, or that you may no longer see."""

    id: int
    reason: Literal["merged", "retracted", "gone"] = "gone"
    merged_into: int | None = None


class UpdatesQuery(serializers.Serializer[None]):
    cursor = serializers.CharField(default="", allow_blank=True, max_length=100, help_text="From the last answer.")
    cluster = serializers.CharField(default="", allow_blank=True, max_length=100)
    limit = serializers.IntegerField(
        default=IdPagination.page_size, min_value=1, max_value=1000, help_text="The most changes to look at."
    )


def _documented(name: str, results: serializers.Field[Any, Any, Any, Any]) -> Any:
    fields = {
        "results": results,
        "removed": _list_of(RemovedRow),
        "cursor": serializers.CharField(),
        "more": serializers.BooleanField(help_text="Whether to call again at once. `results` may be empty even so."),
    }
    answers = {200: inline_serializer(f"{name}Updates", fields), 410: None}
    return extend_schema_view(get=extend_schema(parameters=[UpdatesQuery], responses=answers, description=DESCRIPTION))


def _list_of(struct: type[msgspec.Struct]) -> serializers.JSONField:
    class Structs(serializers.JSONField):
        pass

    return extend_schema_field({"type": "array", "items": schema_of(struct)})(Structs)()


class UpdatesView(APIView):
    kind: PolledList

    def get(self, request: Request) -> Response:
        asked, self.principal = validated(UpdatesQuery, request.query_params), principal_of(request)
        in_cluster = Q(cluster=cluster_named(asked["cluster"])) if asked["cluster"] else Q()
        changes = self._changes(asked["cursor"], asked["limit"])
        results = self.shown(Q(pk__among=changes.ids) & in_cluster)
        left = visible_departures(self.principal).filter(in_cluster, pk__among=changes.departures.keys())
        gone = set(flatten(changes.departures[pk] for pk in left.values_list("pk", flat=True)))
        gone -= {row["id"] for row in results}
        explained = self.explain(gone)
        removed = msgspec.to_builtins([explained.get(pk) or RemovedRow(pk) for pk in sorted(gone)])
        return Response({"results": results, "removed": removed, "cursor": str(changes.cursor), "more": changes.more})

    def shown(self, changed: Q) -> Any:
        """Those of the rows that the caller's list holds, as it shows them."""
        raise NotImplementedError

    def explain(self, gone: Collection[int]) -> Mapping[int, RemovedRow]:
        return {}

    def _changes(self, text: str, limit: int) -> Changes:
        if not text:
            return Changes([], {}, newest_cursor(self.kind), more=False)
        if not (cursor := Cursor.parse(text)) or cursor.kind != self.kind:
            raise ValidationError({"cursor": ["It is not one that this call gave. Leave it out to get one."]})
        try:
            return changes_since(cursor, limit)
        except CursorExpiredError:
            raise CursorExpired from None


@_documented("Attempt", AttemptSerializer(many=True))
class AttemptUpdatesView(UpdatesView):
    kind, permission_classes = PolledList.ATTEMPTS, [CanRead]

    def shown(self, changed: Q) -> Any:
        attempts = self._visible(AttemptViewSet.queryset).filter(changed).order_by("pk")
        return AttemptSerializer(list(attempts), many=True, context={"request": self.request}).data

    def explain(self, gone: Collection[int]) -> Mapping[int, RemovedRow]:
        targets = merge_targets(gone)
        known = set(self._visible(None).filter(pk__among=targets.values()).values_list("pk", flat=True))
        return {pk: RemovedRow(pk, "merged", target) for pk, target in targets.items() if target in known}

    def _visible(self, attempts: QuerySet[Attempt] | None) -> QuerySet[Attempt]:
        return visible_attempts(self.principal, attempts)


@_documented("Incident", IncidentSerializer(many=True))
class IncidentUpdatesView(UpdatesView):
    kind, permission_classes = PolledList.INCIDENTS, [CanRead]

    def shown(self, changed: Q) -> Any:
        incidents = list(listed_incidents(self.principal).filter(changed).order_by("pk"))
        prefetch_related_objects(incidents, "nodes", "cluster", "assignee")
        redact_incidents(incidents, own_attempts(self.principal))
        update_actions(incidents)
        return IncidentSerializer(incidents, many=True, context={"request": self.request}).data

    def explain(self, gone: Collection[int]) -> Mapping[int, RemovedRow]:
        kept = visible_incidents(self.principal).filter(pk__among=gone).values_list("pk", "merged_into")
        return {pk: RemovedRow(pk, "merged" if target else "retracted", target) for pk, target in kept}


@_documented("Outage", OutageSerializer(many=True))
class OutageUpdatesView(UpdatesView):
    kind, permission_classes = PolledList.OUTAGES, [CanReadFleet]

    def shown(self, changed: Q) -> Any:
        return OutageSerializer(OutageViewSet.queryset.filter(changed).order_by("pk"), many=True).data


@_documented("Node", _list_of(NodeSummary))
class NodeUpdatesView(UpdatesView):
    kind, permission_classes = PolledList.NODES, [CanReadFleet]

    def shown(self, changed: Q) -> Any:
        return msgspec.to_builtins(sorted(node_summaries(machines().filter(changed)), key=lambda node: node.id))


urlpatterns = [
    path(f"{view.kind}/updates/", view.as_view())
    for view in (AttemptUpdatesView, IncidentUpdatesView, OutageUpdatesView, NodeUpdatesView)
]
