"""Notes, and the audit trail."""

from typing import Any

from django.db.models import QuerySet
from django_filters import rest_framework as filters
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import PermissionDenied, ValidationError
from rest_framework.filters import OrderingFilter
from rest_framework.serializers import BaseSerializer

from ingest.clusters import node_name
from ingest.models import Attempt, Node, Stream
from reliability.filters import IdFilter, SubjectFilter, window_filters
from reliability.models import AuditEntry, Incident, Note
from reliability.review.notes import EvidenceLine, NoteSubject, add_note, remove_note
from webapp.accounts.access import may_remove_note, visible_audit, visible_notes
from webapp.accounts.permissions import CanRead, CanReviewOrReadOnly, principal_of
from webapp.api.fields import IdField


class NoteSerializer(serializers.ModelSerializer[Note]):
    cluster = serializers.CharField(source="cluster.name", required=False)
    incident = IdField(source="incident_id", required=False, allow_null=True)
    attempt = IdField(source="attempt_id", required=False, allow_null=True)
    node = serializers.CharField(source="node.name", required=False, allow_null=True, help_text="Give `cluster` too.")
    log = IdField(source="stream_id", required=False, allow_null=True, help_text="Give `line` too.")
    text = serializers.CharField(help_text="Markdown.")

    class Meta:
        model = Note
        fields = ["id", "cluster", "incident", "attempt", "node", "log", "line", "text", "author", "created_at"]
        read_only_fields = ["author", "created_at"]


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
    """A note on an incident, an attempt, a node or one line of evidence. Its author or an admin can remove it."""

    queryset = Note.objects.none()
    serializer_class = NoteSerializer
    permission_classes = [CanReviewOrReadOnly]
    filterset_class = NoteFilter

    def get_queryset(self) -> QuerySet[Note]:
        return visible_notes(principal_of(self.request)).select_related("cluster", "node")

    def perform_create(self, serializer: BaseSerializer[Note]) -> None:
        given = serializer.validated_data
        serializer.instance = add_note(principal_of(self.request), _subject(given), given["text"])

    def perform_destroy(self, instance: Note) -> None:
        principal = principal_of(self.request)
        if not may_remove_note(principal, instance):
            raise PermissionDenied(f"Only {instance.author} or an admin can remove this note.")
        remove_note(principal, instance)


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    cluster = serializers.CharField(source="cluster.name", allow_null=True)
    node = serializers.CharField(source="node.name", allow_null=True)
    changes = serializers.DictField(child=serializers.ListField(), help_text="For each field: before, after.")

    class Meta:
        model = AuditEntry
        fields = [
            *("id", "at", "actor", "action", "summary", "reason", "changes"),
            *("cluster", "incident", "attempt", "node", "outage"),
        ]


class AuditFilter(SubjectFilter, window_filters("at", "Included.")):  # type: ignore[misc]
    outage = IdFilter()
    actor = filters.CharFilter()
    action = filters.CharFilter()


class AuditViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[AuditEntry]):
    """Who changed what, when and why."""

    queryset = AuditEntry.objects.none()
    serializer_class = AuditEntrySerializer
    permission_classes = [CanRead]
    filter_backends = [filters.DjangoFilterBackend, OrderingFilter]
    filterset_class = AuditFilter
    ordering_fields = ["id"]

    def get_queryset(self) -> QuerySet[AuditEntry]:
        return visible_audit(principal_of(self.request)).select_related("cluster", "node")
