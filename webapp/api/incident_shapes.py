"""What the calls on incidents take and give."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import empty

from attribution.words import SubDomain
from reliability.incident_search import MOST_READ, NOBODY, STATUSES
from reliability.models import Incident
from reliability.similar import Similar
from reliability.tickets import details
from webapp.accounts.links import site_address
from webapp.accounts.models import User, reviewers
from webapp.api.ids import IdField
from webapp.api.overrides import ReasonSerializer
from webapp.api.schema import schema_of
from webapp.api.windows import STORABLE_TIMES

MOST_AT_ONCE = 1000


def incident_address(site: str, incident: Incident) -> str:
    return f"{site.rstrip('/')}/incidents/{incident.pk}/"


class IncidentSerializer(serializers.ModelSerializer[Incident]):
    url = serializers.SerializerMethodField(help_text="Its page.")
    cluster = serializers.CharField(source="cluster.name")
    kind = serializers.CharField(help_text="node, shared or job.")
    status = serializers.CharField(help_text="open, acknowledged or resolved.")
    fix = serializers.CharField(allow_blank=True)
    ticket = serializers.CharField(allow_blank=True)
    nodes = serializers.SerializerMethodField(help_text="Those at fault, not those that were merely in a job.")
    assignee = serializers.CharField(allow_null=True)

    class Meta:
        model = Incident
        fields = [
            *("id", "url", "cluster", "kind", "title", "summary", "action", "sub_domain", "cause", "confidence"),
            *("nodes", "component", "start", "end", "attempt_count", "outage_count", "is_failure"),
            *("gpu_hours_lost", "job_loss", "capacity_loss", "loss_estimated", "provisional", "retracted"),
            *("status", "dismissed", "assignee", "ticket", "fix", "follow_up", "follow_up_done", "resolved_at"),
            "revision",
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
    root_lines = _list_of(details.RootLine)
    timeline = _list_of(details.Moment)
    notes = _list_of(details.TicketNote)

    class Meta(IncidentSerializer.Meta):
        fields = [*IncidentSerializer.Meta.fields, *details.Details.__struct_fields__]


class SimilarSerializer(serializers.Serializer[Similar]):
    likeness = serializers.CharField()
    incident = IncidentSerializer()


class IncidentQuery(serializers.Serializer[None]):
    q = serializers.CharField(required=False, help_text="Words in its title, cause, ticket, nodes or jobs.")
    thorough = serializers.BooleanField(
        required=False, help_text=f"Look for `q` in the texts of all, and not only of the newest {MOST_READ:,}."
    )
    cluster = serializers.CharField(required=False)
    status = serializers.ChoiceField(list(STATUSES), required=False)
    sub_domain = serializers.ChoiceField(list(map(str, SubDomain)), required=False)
    cause = serializers.CharField(required=False)
    node = serializers.CharField(required=False, help_text="This node was at fault.")
    component = serializers.CharField(required=False)
    assignee = serializers.CharField(required=False, help_text=f"A username, or {NOBODY}.")
    failures = serializers.BooleanField(required=False, help_text="Only those that MTBF counts.")
    overlapping = serializers.BooleanField(required=False, help_text="Also those that began before `from` and went on.")
    reviewed_as = serializers.CharField(
        required=False, help_text="Reviewed, where the engine had said this sub-domain."
    )
    partition = serializers.CharField(required=False)
    account = serializers.CharField(required=False)
    user = serializers.CharField(required=False)
    min_gpus = IdField(required=False)
    max_gpus = IdField(required=False)
    ordering = serializers.ChoiceField(["-gpu_hours_lost", "-start"], default="-gpu_hours_lost")

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {
            name: serializers.DateTimeField(source=source, required=False, validators=STORABLE_TIMES)
            for name, source in (("from", "start"), ("to", "end"))
        }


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
    return serializers.ListField(child=IdField(), max_length=MOST_AT_ONCE, **options)


class BulkSerializer(ChangeSerializer):
    incidents = _ids(allow_empty=False)


class MergeSerializer(ReasonSerializer):
    incidents = _ids(allow_empty=False, help_text="These become part of the one in the address.")


class SplitSerializer(ReasonSerializer):
    attempts = _ids(default=list)
    outages = _ids(default=list)
    faults = _ids(default=list)
