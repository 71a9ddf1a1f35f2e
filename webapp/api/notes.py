"""Notes, and the audit trail."""

from typing import Any

import msgspec
from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import PermissionDenied, ValidationError
from rest_framework.filters import OrderingFilter
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer

from ingest.clusters import node_name
from ingest.models import Attempt, Node, Stream
from reliability.filters import AuditSearchFilter, IdFilter, SubjectFilter, window_filters
from reliability.models import AuditEntry, Incident, Note
from reliability.models.notes import NoteVersion
from reliability.review.notes import EvidenceLine, NoteSubject, add_note, edit_note, remove_note
from webapp.accounts.access import may_change_note, visible_audit, visible_notes, visible_versions
from webapp.accounts.permissions import CanRead, CanReviewOrReadOnly, principal_of
from webapp.api.fields import IdField
from webapp.api.requests import validated
from webapp.api.schema import schema_of
from webapp.api.search import SearchBackend, SearchedList


class NoteSerializer(serializers.ModelSerializer[Note]):
    cluster = serializers.CharField(source="cluster.name", required=False)
    incident = IdField(source="incident_id", required=False, allow_null=True)
    attempt = IdField(source="attempt_id", required=False, allow_null=True)
    node = serializers.CharField(source="node.name", required=False, allow_null=True, help_text="Give `cluster` too.")
    log = IdField(source="stream_id", required=False, allow_null=True, help_text="Give `line` too.")
    text = serializers.CharField(help_text="Markdown.")
    version = serializers.IntegerField(read_only=True, help_text="It begins at 1, and each edit raises it.")
    earlier_versions = serializers.SerializerMethodField(help_text="Oldest first. A limited viewer gets none.")

    class Meta:
        model = Note
        fields = [
            *("id", "cluster", "incident", "attempt", "node", "log", "line", "text", "author", "created_at"),
            *("edited_by", "edited_at", "version", "earlier_versions"),
        ]
        read_only_fields = ["author", "created_at", "edited_by", "edited_at"]

    @extend_schema_field({"type": "array", "items": schema_of(NoteVersion)})
    def get_earlier_versions(self, note: Note) -> Any:
        return msgspec.to_builtins(visible_versions(principal_of(self.context["request"]), note))


class NoteEditSerializer(serializers.Serializer[None]):
    text = serializers.CharField(help_text="Markdown.")
    version = IdField(required=False, help_text="The one that you read. 409 if the note has been edited since.")


def _subject(given: dict[str, Any]) -> NoteSubject:
    incident, attempt, log, line = map(given.get, ("incident_id", "attempt_id", "stream_id", "line"))
    node = given.get("node", {}).get("name")
    if sum(map(bool, (incident, attempt, node, log))) != 1 or bool(log) != (line is not None):
        raise ValidationError({"detail": "Give one of: incident; attempt; cluster and node; log and line."})
    found: NoteSubject | None
    if node:
        found = Node.objects.filter(cluster__name=given.get("cluster", {}).get("name"), name=node_name(node)).first()
    elif log and line is not None:
        stream = Stream.objects.filter(pk=log).first()
        found = EvidenceLine(stream, line) if stream else None
    else:
        found = Incident.objects.filter(pk=incident or 0).first() or Attempt.objects.filter(pk=attempt or 0).first()
    if found is None:
        raise ValidationError({"detail": "What the note is about does not exist. Check its id, or cluster and name."})
    return found


class NoteFilter(SubjectFilter):
    log = IdFilter("stream")
    line = IdFilter()


class NoteViewSet(mixins.CreateModelMixin, mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Note]):
    """A note on an incident, an attempt, a node or one line of evidence. Its author or an admin can change it."""

    queryset = Note.objects.none()
    serializer_class = NoteSerializer
    permission_classes = [CanReviewOrReadOnly]
    filterset_class = NoteFilter

    def get_queryset(self) -> QuerySet[Note]:
        return visible_notes(principal_of(self.request)).select_related("cluster", "node")

    def perform_create(self, serializer: BaseSerializer[Note]) -> None:
        given = serializer.validated_data
        serializer.instance = add_note(principal_of(self.request), _subject(given), given["text"])

    @extend_schema(request=NoteEditSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Replace its text. The text before is kept in `earlier_versions`."""
        edit_note(principal_of(request), self._own(self.get_object()), **validated(NoteEditSerializer, request.data))
        return Response(self.get_serializer(self.get_object()).data)

    def perform_destroy(self, instance: Note) -> None:
        remove_note(principal_of(self.request), self._own(instance))

    def _own(self, note: Note) -> Note:
        if not may_change_note(principal_of(self.request), note):
            raise PermissionDenied(f"Only {note.author} or an admin can edit or remove this note.")
        return note


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    cluster = serializers.CharField(source="cluster.name", allow_null=True)
    node = serializers.CharField(source="node.name", allow_null=True)
    changes = serializers.DictField(child=serializers.ListField(), help_text="For each field: before, after.")
    change = serializers.IntegerField(source="change_id", allow_null=True, help_text="Its id in `changes/`, for Undo.")
    undone_at = serializers.DateTimeField(allow_null=True)

    class Meta:
        model = AuditEntry
        fields = [
            *("id", "at", "actor", "action", "summary", "reason", "changes"),
            *("cluster", "incident", "attempt", "node", "outage", "change", "undone_at"),
        ]


class AuditFilter(AuditSearchFilter, window_filters("at", "Included.")):  # type: ignore[misc]
    outage = IdFilter()
    change = IdFilter()
    actor = filters.CharFilter()
    action = filters.CharFilter()


class AuditViewSet(SearchedList, mixins.ListModelMixin, viewsets.GenericViewSet[AuditEntry]):
    """Who changed what, when and why."""

    queryset = AuditEntry.objects.none()
    serializer_class = AuditEntrySerializer
    permission_classes = [CanRead]
    filter_backends = [SearchBackend, OrderingFilter]
    filterset_class = AuditFilter
    ordering_fields = ["id"]

    def get_queryset(self) -> QuerySet[AuditEntry]:
        return visible_audit(principal_of(self.request)).select_related("cluster", "node")
