"""Incidents: the queue, review, and exports for tickets."""

from collections.abc import Sequence
from tempfile import TemporaryFile
from typing import Any

import msgspec
from django.conf import settings
from django.db.models import QuerySet, prefetch_related_objects
from django.http import FileResponse, HttpResponse, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.urls import reverse
from django.utils.decorators import method_decorator
from django_filters.rest_framework import DjangoFilterBackend
from django_filters.utils import translate_validation
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import ValidationError
from rest_framework.fields import empty
from rest_framework.request import Request
from rest_framework.response import Response

from reliability.filters import (
    IncidentFilter,
)
from reliability.fleet.check_faults import ComparedCheck
from reliability.fleet.stragglers import SlowedJob
from reliability.incidents.advice import update_actions
from reliability.incidents.similar import SimilarIncident, similar_incidents
from reliability.models import Incident, Override
from reliability.probes.swaps import ListedSwap
from reliability.redaction import redact_incidents
from reliability.review import incident_edits, overrides
from reliability.tickets import details
from reliability.tickets.bundle import write_bundle
from reliability.tickets.details import details_of
from reliability.tickets.markup import as_html, as_jira, as_markdown
from webapp.accounts.access import listed_incidents, own_attempts, own_incident_attempts, visible_incidents
from webapp.accounts.links import site_address
from webapp.accounts.models import User, reviewers
from webapp.accounts.permissions import CanReadFleet, CanReviewOrReadOnly, principal_of
from webapp.api.changes import as_one_change
from webapp.api.fields import IdField
from webapp.api.overrides import AnswerSerializer, OverrideSerializer, ReasonSerializer, answer_in, reason_in
from webapp.api.policies import AnyFormat, DescendingPagination
from webapp.api.requests import validated
from webapp.api.schema import schema_of
from webapp.api.search import SearchPagination

MAX_INCIDENTS_PER_CHANGE = 1000

MARKUPS = {"markdown": (as_markdown, "text/markdown"), "jira": (as_jira, "text/plain"), "html": (as_html, "text/html")}
FORMAT = OpenApiParameter("format", enum=["json", *MARKUPS])


def incident_address(site: str, incident: Incident) -> str:
    return f"{site.rstrip('/')}/incidents/{incident.pk}/"


class IncidentSerializer(serializers.ModelSerializer[Incident]):
    url = serializers.SerializerMethodField(help_text="Its page.")
    cluster = serializers.CharField(source="cluster.name")
    kind = serializers.CharField(help_text="node, shared, job or slowdown.")
    status = serializers.CharField(help_text="open, acknowledged or resolved.")
    fix = serializers.CharField(allow_blank=True)
    ticket = serializers.CharField(allow_blank=True)
    nodes = serializers.SerializerMethodField(help_text="Those at fault, not those that were merely in a job.")
    assignee = serializers.CharField(allow_null=True)
    action = serializers.CharField(allow_blank=True, help_text="What is left to do now.")
    auto_resolution = serializers.CharField(
        allow_blank=True, help_text="Why it resolved itself: repaired, node_worked, no_node or recovered."
    )

    class Meta:
        model = Incident
        fields = [
            *("id", "url", "cluster", "kind", "title", "summary", "action", "sub_domain", "cause", "confidence"),
            *("nodes", "component", "start", "end", "attempt_count", "outage_count", "is_failure"),
            *("gpu_hours_lost", "job_loss", "capacity_loss", "loss_estimated", "provisional", "retracted"),
            *("status", "dismissed", "assignee", "ticket", "fix", "follow_up", "follow_up_done", "resolved_at"),
            *("auto_resolution", "revision"),
        ]

    def get_url(self, incident: Incident) -> str:
        return incident_address(site_address(self.context["request"]), incident)

    def get_nodes(self, incident: Incident) -> list[str]:
        return sorted(node.name for node in incident.nodes.all())


def _list_of(struct: type[msgspec.Struct]) -> serializers.JSONField:
    class Structs(serializers.JSONField):
        def get_attribute(self, instance: Any) -> Any:
            return msgspec.to_builtins(getattr(self.context["details"], self.field_name or ""))

    return extend_schema_field({"type": "array", "items": schema_of(struct)})(Structs)(read_only=True)


class TicketSerializer(IncidentSerializer):
    attempts = _list_of(details.TicketAttempt)
    outages = _list_of(details.TicketOutage)
    faults = _list_of(details.TicketFault)
    overrides = _list_of(details.TicketOverride)
    devices = _list_of(details.Device)
    root_lines = _list_of(details.TicketRootLine)
    timeline = _list_of(details.TicketTimelineEntry)
    notes = _list_of(details.TicketNote)
    moves = _list_of(details.TicketMove)
    slowdowns = _list_of(SlowedJob)
    checks = _list_of(ComparedCheck)
    swaps = _list_of(ListedSwap)

    class Meta(IncidentSerializer.Meta):
        fields = [*IncidentSerializer.Meta.fields, *details.TicketDetails.__struct_fields__]


class SimilarSerializer(serializers.Serializer[SimilarIncident]):
    likeness = serializers.CharField()
    incident = IncidentSerializer()


class IncidentOrder(serializers.Serializer[None]):
    ordering = serializers.ChoiceField(["-gpu_hours_lost", "-start"], default="-gpu_hours_lost")


class OptionalFlag(serializers.BooleanField):
    default_empty_html = empty  # in a form-encoded body, DRF would take its absence for false


class ChangeSerializer(ReasonSerializer):
    status = serializers.ChoiceField(Incident.Status.values, required=False)
    assignee = serializers.CharField(required=False, allow_null=True, allow_blank=True, help_text="A username.")
    ticket = serializers.CharField(required=False, allow_blank=True)
    fix = serializers.ChoiceField(Incident.Fix.values, required=False, allow_blank=True)
    follow_up = serializers.CharField(required=False, allow_blank=True)
    follow_up_done = OptionalFlag(required=False)
    dismissed = OptionalFlag(required=False, help_text="It needs a `reason`.")

    def validate_assignee(self, name: str | None) -> User | None:
        person = reviewers().filter(username=name).first() if name else None
        if name and not person:
            raise serializers.ValidationError("No reviewer or admin has this username.")
        return person

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if unknown := sorted(set(self.initial_data) - set(self.fields)):
            raise serializers.ValidationError({unknown[0][:80]: [f"It cannot be set. Use {', '.join(self.fields)}."]})
        return attrs


class EditSerializer(ChangeSerializer):
    revision = IdField(required=False, help_text="The one that you read. 409 if what you change has changed since.")


def _ids(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=IdField(), max_length=MAX_INCIDENTS_PER_CHANGE, **options)


class BulkSerializer(ChangeSerializer):
    incidents = _ids(allow_empty=False)


class MergeSerializer(ReasonSerializer):
    incidents = _ids(allow_empty=False, help_text="These become part of the one in the address.")


class SplitSerializer(ReasonSerializer):
    attempts = _ids(default=list)
    outages = _ids(default=list)
    faults = _ids(default=list)
    incident = IdField(default=None, allow_null=True, help_text="One that was merged in: all that came from it.")


TICKETS = {(200, "application/json"): TicketSerializer} | {(200, kind): str for _, kind in MARKUPS.values()}


class IncidentPagination(SearchPagination, DescendingPagination):
    pass


class IncidentViewSet(viewsets.GenericViewSet[Incident]):
    """One fault, with all the attempts and outages that it caused."""

    queryset = Incident.objects.none()
    serializer_class = IncidentSerializer
    permission_classes = [CanReviewOrReadOnly]
    content_negotiation_class = AnyFormat
    pagination_class = IncidentPagination
    filterset_class = IncidentFilter

    def get_queryset(self) -> QuerySet[Incident]:
        return visible_incidents(principal_of(self.request)).select_related("cluster", "assignee")

    @property
    def filter_backends(self) -> Sequence[Any]:  # type: ignore[override]
        """This is for the schema. `list` applies the filters itself, since it needs more of them than the rows."""
        return [DjangoFilterBackend] if self.action == "list" else []

    @extend_schema(parameters=[IncidentOrder])
    def list(self, request: Request) -> Response:
        """Costliest first."""
        principal, query = principal_of(request), request.query_params
        search = IncidentFilter(query, listed_incidents(principal), members=own_incident_attempts(principal))
        if not search.is_valid():
            raise translate_validation(search.errors)
        order = validated(IncidentOrder, query)["ordering"].removeprefix("-")
        # The order by cost, and the cursor, would tell a limited viewer what other teams' jobs lost.
        paginator = IncidentPagination("start" if principal.is_limited else order)
        response = paginator.get_paginated_response(self._shown(paginator.paginate_queryset(search.qs, request)))
        response.data["texts_from"] = search.texts_from
        return response

    @extend_schema(parameters=[FORMAT], responses={**TICKETS, 302: None})
    def retrieve(self, request: Request, pk: str) -> HttpResponseBase:
        """Ready for a ticket. The address of one that has been merged into another redirects."""
        incident, markup = self.get_object(), request.query_params.get("format") or "json"
        if markup not in ("json", *MARKUPS):
            raise ValidationError({"format": ["Use json, markdown, jira or html."]})
        if incident.merged_into_id:
            return HttpResponseRedirect(
                f"{reverse('api-incident-detail', args=[incident.merged_into_id])}?format={markup}"
            )
        own = own_attempts(principal_of(request))
        redact_incidents([incident], own)
        update_actions([incident])
        details = details_of(incident, own)
        if markup == "json":
            return Response(TicketSerializer(incident, context={"request": request, "details": details}).data)
        write, kind = MARKUPS[markup]
        text = write(incident, details, incident_address(site_address(request), incident))
        return HttpResponse(text, content_type=f"{kind}; charset=utf-8")

    @extend_schema(request=EditSerializer)
    @method_decorator(as_one_change)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Acknowledge, assign, link, resolve or dismiss it."""
        incident = self.get_object()
        changes = validated(EditSerializer, self._without_read_only(incident, request.data))
        revision, reason = changes.pop("revision", None), changes.pop("reason")
        edited = incident_edits.edit(principal_of(request), incident, changes, revision=revision, reason=reason)
        return Response(self._shown([edited])[0])

    @extend_schema(request=BulkSerializer, responses=IncidentSerializer(many=True))
    @action(detail=False, methods=["post"], pagination_class=None)
    @method_decorator(as_one_change)
    def bulk(self, request: Request) -> Response:
        """The same change to each of them, or to none. Resolving keeps recorded fixes, and adds to follow-ups."""
        changes = validated(BulkSerializer, request.data)
        incidents, reason = self._with_ids(changes.pop("incidents")), changes.pop("reason")
        actor = principal_of(request)
        edited = [incident_edits.edit(actor, incident, changes, reason=reason, in_bulk=True) for incident in incidents]
        return Response(self._shown(edited))

    @extend_schema(request=MergeSerializer)
    @action(detail=True, methods=["post"])
    @method_decorator(as_one_change)
    def merge(self, request: Request, pk: str) -> Response:
        """Their members, notes and history move here, and their addresses redirect."""
        into, given = self.get_object(), validated(MergeSerializer, request.data)
        merged = incident_edits.merge(principal_of(request), into, self._with_ids(given["incidents"]), given["reason"])
        return Response(self._shown([merged])[0])

    @extend_schema(request=SplitSerializer, responses={201: IncidentSerializer})
    @action(detail=True, methods=["post"])
    @method_decorator(as_one_change)
    def split(self, request: Request, pk: str) -> Response:
        """Move these members to a new incident, and answer with the incident that they are then in.

        If they are all the attempts of one side of a merge, both incidents come back as they were instead.
        """
        incident, given = self.get_object(), validated(SplitSerializer, request.data)
        chosen = {f"{name}_ids": given[f"{name}s"] for name in ("attempt", "outage", "fault")}
        new = incident_edits.split(
            principal_of(request), incident, merged_id=given["incident"], reason=given["reason"], **chosen
        )
        return Response(self._shown([new])[0], status.HTTP_201_CREATED)

    @extend_schema(request=AnswerSerializer, responses={201: OverrideSerializer(many=True)})
    @action(detail=True, methods=["post"], pagination_class=None)
    def overrides(self, request: Request, pk: str) -> Response:
        """Override each of its attempts."""
        made = overrides.override_incident(principal_of(request), self.get_object(), *answer_in(request))
        return _overrides_created(made, request)

    @extend_schema(request=ReasonSerializer, responses={201: OverrideSerializer(many=True)})
    @action(detail=True, methods=["post"], pagination_class=None)
    def confirm(self, request: Request, pk: str) -> Response:
        """Confirm the diagnosis of each of its attempts."""
        made = overrides.override_incident(principal_of(request), self.get_object(), None, reason_in(request))
        return _overrides_created(made, request)

    @extend_schema(request=ReasonSerializer, responses={204: None})
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, pk: str) -> Response:
        """Withdraw the standing override or confirmation of each of its attempts, and of those moved out of it."""
        overrides.withdraw_from_incident(principal_of(request), self.get_object(), reason_in(request))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses=SimilarSerializer(many=True))
    @action(detail=True, pagination_class=None)
    def similar(self, request: Request, pk: str) -> Response:
        """Up to ten past incidents with the same node, component, owner or cause."""
        found = similar_incidents(self._current(), listed_incidents(principal_of(request)))
        shown = self._shown([one.incident for one in found])
        return Response([{"likeness": one.likeness, "incident": data} for one, data in zip(found, shown, strict=True)])

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True, permission_classes=[CanReadFleet])
    def bundle(self, request: Request, pk: str) -> FileResponse:
        """The evidence for a vendor's ticket, with secrets masked."""
        incident = self._current()
        file = TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR)  # noqa: SIM115 (the response closes it)
        write_bundle(incident, file)
        file.seek(0)
        return FileResponse(file, as_attachment=True, filename=f"incident-{incident.pk}.zip")

    def _without_read_only(self, incident: Incident, given: Any) -> Any:
        """Drop the read-only fields of a whole record, which has its `id`, and any that repeat their current value.

        Other read-only fields stay, so that an attempt to change `sub_domain` is refused.
        """
        if not isinstance(given, dict) or isinstance(given, QueryDict):
            return given
        read_only = (given.keys() & set(TicketSerializer.Meta.fields)) - EditSerializer().fields.keys()
        if read_only and given.get("id") != incident.pk:
            now = self._shown([incident])[0]
            read_only = {name for name in read_only if name in now and given[name] == now[name]}
        return {name: value for name, value in given.items() if name not in read_only}

    def _current(self) -> Incident:
        incident = self.get_object()
        return incident.merged_into or incident

    def _with_ids(self, ids: Sequence[int]) -> Sequence[Incident]:
        """In the order in which their clusters are locked, so that two callers never wait for each other."""
        found = self.get_queryset().filter(pk__in=ids).order_by("cluster_id", "pk")
        if missing := set(ids) - {incident.pk for incident in found}:
            raise ValidationError({"incidents": [f"There is no incident {min(missing)}."]})
        return [*found]

    def _shown(self, incidents: Sequence[Incident]) -> Any:
        prefetch_related_objects(incidents, "nodes", "cluster", "assignee")
        redact_incidents(incidents, own_attempts(principal_of(self.request)))
        update_actions(incidents)
        return self.get_serializer(incidents, many=True).data


def _overrides_created(rows: Sequence[Override], request: Request) -> Response:
    return Response(OverrideSerializer(rows, many=True, context={"request": request}).data, status.HTTP_201_CREATED)
