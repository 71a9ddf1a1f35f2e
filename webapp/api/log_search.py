"""Searching all of a cluster's logs."""

from datetime import datetime
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from attribution.enums import SubDomain
from reliability.search.log_scope import MAX_TEXT_LENGTH, LogQuery
from reliability.search.logs import Cursor, FirstSeen, Hit, search_logs, searchable
from webapp.accounts.access import log_reader
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.fields import MaskedField
from webapp.api.requests import requested_cluster, validated
from webapp.pages.filters import YEARS

EXACT = "The line gives `time`. If not, that is when its attempt began, or else when its log arrived."
OF_JOBS = "It leaves out the nodes' logs."


def _optional(help_text: str) -> serializers.CharField:
    return serializers.CharField(max_length=255, default="", allow_blank=True, help_text=help_text)


def _within_reason(time: datetime) -> None:
    if time.year not in YEARS:
        raise serializers.ValidationError(f"Give a time from the years {YEARS[0]} to {YEARS[-1]}.")


class LogSearchQuery(serializers.Serializer[None]):
    cluster = _optional("It may be left out while there is only one.")
    q = serializers.CharField(
        max_length=MAX_TEXT_LENGTH, trim_whitespace=False, help_text="Any part of a line, in any letter case."
    )
    node = _optional("A job's line that names no node counts for each node of its attempt.")
    job, user, account = _optional(OF_JOBS), _optional(OF_JOBS), _optional(OF_JOBS)
    sub_domain = serializers.ChoiceField(list(SubDomain), default="", help_text=f"Of the verdict. {OF_JOBS}")
    cause = _optional(f"Of the verdict. {OF_JOBS}")
    limit = serializers.IntegerField(
        min_value=0, max_value=1000, default=100, help_text="With 0, lines are only counted, which is quicker."
    )
    cursor = serializers.CharField(max_length=1000, default="")

    def get_fields(self) -> dict[str, Any]:
        about = "A job's line that gives no time counts for the whole of its attempt."
        options: dict[str, Any] = {"default": None, "validators": [_within_reason]}
        return super().get_fields() | {
            "from": serializers.DateTimeField(source="start", help_text=about, **options),
            "to": serializers.DateTimeField(source="end", help_text="Not included.", **options),
        }

    def validate_q(self, text: str) -> str:
        return searchable(text)


class HitSerializer(serializers.Serializer[Hit]):
    job = MaskedField(allow_null=True, help_text="Null in a node's system log.")
    attempt = serializers.IntegerField(source="attempt.pk", allow_null=True)
    node = MaskedField(source="origin.node", allow_null=True, help_text="Null if the line's node is not known.")
    log = serializers.IntegerField(source="stream.pk")
    file = MaskedField(source="stream.path")
    line = serializers.IntegerField()
    text = serializers.CharField()
    cut = serializers.BooleanField(help_text="`text` is only the part of the line around the match.")
    time = serializers.DateTimeField(source="origin.earliest")
    time_is_exact = serializers.BooleanField(source="origin.time_is_exact", help_text=EXACT)
    can_open = serializers.BooleanField(help_text="A limited viewer cannot open a log that another team shares.")


class FirstSeenSerializer(serializers.Serializer[FirstSeen]):
    time = serializers.DateTimeField()
    time_is_exact = serializers.BooleanField(help_text=EXACT)
    attempt = serializers.IntegerField(allow_null=True)
    log = serializers.IntegerField()
    line = serializers.IntegerField()


class OccurrencesSerializer(serializers.Serializer[Any]):
    count = serializers.IntegerField()
    first_seen = serializers.DateTimeField()


class JobOccurrencesSerializer(OccurrencesSerializer):
    job = MaskedField()
    attempt = serializers.IntegerField()


class NodeOccurrencesSerializer(OccurrencesSerializer):
    node = MaskedField()


class LogSearchSerializer(serializers.Serializer[Any]):
    results = HitSerializer(many=True)
    next = serializers.URLField(allow_null=True, help_text="Null once every log has been searched.")
    progress = serializers.FloatField(help_text="The share of the logs that has been searched, from 0 to 1.")
    found = serializers.IntegerField(help_text="The matching lines of this page and those before it.")
    first_seen = FirstSeenSerializer(allow_null=True, help_text="The earliest of them.")
    jobs = JobOccurrencesSerializer(many=True, help_text="Those with lines on this page.")
    nodes = NodeOccurrencesSerializer(many=True, help_text="Those with lines on this page.")
    incomplete = serializers.BooleanField(help_text="A stored file was missing or damaged, and was passed over.")


class LogSearchView(APIView):
    permission_classes = [CanRead]

    @extend_schema(operation_id="search_logs", parameters=[LogSearchQuery], responses=LogSearchSerializer)
    def get(self, request: Request) -> Response:
        """The lines that hold a string, from the log that arrived last to the first.

        A page ends within about a second, and sooner once it has 25 lines, so it may be short or empty although
        `next` has more.
        """
        asked = validated(LogSearchQuery, request.query_params)
        cursor, limit = Cursor.decode(asked.pop("cursor")), asked.pop("limit")
        query = LogQuery(requested_cluster(asked.pop("cluster")), asked.pop("q"), **asked)
        page = search_logs(query, log_reader(principal_of(request)), cursor, limit)
        address = replace_query_param(request.build_absolute_uri(), "cursor", page.cursor.encode())
        answer = {
            "results": page.hits,
            "next": None if page.is_last else address,
            "progress": page.progress,
            "found": page.cursor.count,
            "first_seen": page.cursor.first_seen,
            "jobs": [{"job": one.job, "attempt": one.pk, **vars(seen)} for one, seen in page.attempts.items()],
            "nodes": [{"node": node, **vars(seen)} for node, seen in page.nodes.items()],
            "incomplete": page.cursor.incomplete,
        }
        return Response(LogSearchSerializer(answer).data)
