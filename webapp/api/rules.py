"""The rule catalogue, what each rule matched, and the commonest error lines that no specific rule knows."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.exceptions import NotFound
from rest_framework.generics import GenericAPIView
from rest_framework.pagination import LimitOffsetPagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.enums import SubDomain
from attribution.ruleset import RuleError, RuleSet
from ingest.models import CitedSymptom
from ingest.rules import current_rules, rules_for_pages
from reliability.rules.catalogue import CatalogueEntry, catalogue
from reliability.rules.matches import MAX_COUNTED_EVENTS, attempts_matching, latest_lines, nodes_matching
from reliability.unexplained_errors import UnexplainedError, commonest_errors
from webapp.accounts.access import visible_cited_symptoms, visible_rules, visible_unexplained_lines
from webapp.accounts.permissions import CanRead, CanReadFleet, principal_of
from webapp.api.errors import error_response
from webapp.api.fields import MaskingSerializer
from webapp.api.policies import DescendingPagination, IdPagination
from webapp.api.requests import validated


class CatalogueQuerySerializer(serializers.Serializer[None]):
    q = serializers.CharField(required=False, allow_blank=True, help_text="Words, or a line from a log.")
    sub_domain = serializers.ChoiceField(list(map(str, SubDomain)), required=False, allow_blank=True)


class SymptomSerializer(serializers.Serializer[CatalogueEntry]):
    id = serializers.CharField(source="symptom.id")
    title = serializers.CharField(source="symptom.title")
    sub_domain = serializers.CharField(source="symptom.sub_domain")
    explanation = serializers.CharField(source="symptom.explanation")
    action = serializers.CharField(
        source="symptom.action", help_text="A diagnosis fills in its placeholders, such as {node}."
    )
    rules = serializers.ListField(
        source="rule_ids", child=serializers.CharField(), help_text="The ids of the rules that find it."
    )
    recognises_line = serializers.BooleanField(help_text="Whether the rules find it in `q`, read as a line of a log.")


class CatalogueSerializer(serializers.Serializer[dict[str, object]]):
    ruleset = serializers.CharField()
    symptoms = SymptomSerializer(many=True)


class CatalogueView(APIView):
    permission_classes = [CanRead]

    @extend_schema(parameters=[CatalogueQuerySerializer], responses=CatalogueSerializer)
    def get(self, request: Request) -> Response:
        """The symptoms that the built-in rules and the site's know."""
        query = validated(CatalogueQuerySerializer, request.query_params)
        try:
            rules = visible_rules(principal_of(request), current_rules())
        except RuleError as error:
            return error_response(f"The site's rules are broken. {error}", status.HTTP_503_SERVICE_UNAVAILABLE)
        found = catalogue(rules, query.get("q", ""))
        entries = [entry for entry in found if query.get("sub_domain", "") in ("", entry.symptom.sub_domain)]
        return Response(CatalogueSerializer({"ruleset": rules.hash, "symptoms": entries}).data)


class MatchQuerySerializer(serializers.Serializer[None]):
    symptom = serializers.CharField(help_text="Its id in the catalogue, such as `xid.79`.")
    cluster = serializers.CharField(required=False, allow_blank=True)


def _asked_for(request: Request) -> tuple[RuleSet, str, str]:
    """The rules, the symptom and the cluster's name."""
    query, rules = validated(MatchQuerySerializer, request.query_params), rules_for_pages()
    if rules.symptom(query["symptom"]) is None:
        raise NotFound("No symptom has this id. /api/v1/rules/ lists them.")
    return rules, query["symptom"], query.get("cluster", "")


class MatchedAttemptSerializer(MaskingSerializer[CitedSymptom]):
    masked = ("job", "node", "file", "text")
    cluster = serializers.CharField(source="attempt.cluster.name")
    job = serializers.CharField(source="attempt.job")
    log = serializers.IntegerField(source="stream_id", allow_null=True, help_text="The file's id under /logs/.")

    class Meta:
        model = CitedSymptom
        fields = ["cluster", "attempt", "job", "when", "symptom", "rule", "role", "node", "file", "log", "line", "text"]


class MatchedAttemptsView(GenericAPIView[CitedSymptom]):
    permission_classes = [CanRead]
    pagination_class = DescendingPagination
    filter_backends = ()

    @extend_schema(parameters=[MatchQuerySerializer], responses=MatchedAttemptSerializer(many=True))
    def get(self, request: Request) -> Response:
        """The attempts whose diagnosis cites a symptom, latest first, each with its first such line."""
        cited = attempts_matching(visible_cited_symptoms(principal_of(request)), *_asked_for(request))
        paginator = DescendingPagination("when")
        page = paginator.paginate_queryset(cited, request)
        return paginator.get_paginated_response(MatchedAttemptSerializer(page, many=True).data)


class MatchedNodeSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    node = serializers.CharField()
    matches = serializers.IntegerField(help_text=f"Among the symptom's last {MAX_COUNTED_EVENTS:,} matches.")
    last_seen = serializers.DateTimeField(allow_null=True)
    rule = serializers.CharField()
    file = serializers.CharField()
    log = serializers.IntegerField()
    line = serializers.IntegerField(allow_null=True)
    text = serializers.CharField()


class MatchedNodePagination(LimitOffsetPagination):
    default_limit, max_limit = IdPagination.page_size, IdPagination.max_page_size


class MatchedNodesView(GenericAPIView[Any]):
    permission_classes = [CanReadFleet]
    pagination_class = MatchedNodePagination
    filter_backends = ()

    @extend_schema(parameters=[MatchQuerySerializer], responses=MatchedNodeSerializer(many=True))
    def get(self, request: Request) -> Response:
        """The nodes whose own logs show a symptom, latest first, each with its last such line."""
        page = self.paginate_queryset(nodes_matching(*_asked_for(request)).tallies) or []
        return self.get_paginated_response(MatchedNodeSerializer(latest_lines(page), many=True).data)


class UnexplainedQuerySerializer(serializers.Serializer[None]):
    cluster = serializers.CharField(required=False, allow_blank=True)
    q = serializers.CharField(required=False, allow_blank=True, help_text="Words of the line, or a line like it.")


class UnexplainedErrorSerializer(serializers.Serializer[UnexplainedError]):
    shape = serializers.CharField(help_text="The line without its numbers, paths and quoted values.")
    attempts = serializers.IntegerField()
    users = serializers.IntegerField()
    last_seen = serializers.DateTimeField()
    caught = serializers.BooleanField(source="example.caught", help_text="A catch-all rule took it for the root.")
    text = serializers.CharField(source="example.text", help_text="One example, which the next three fields locate.")
    attempt = serializers.IntegerField(source="example.attempt_id")
    log = serializers.IntegerField(source="example.stream_id")
    line = serializers.IntegerField(source="example.line")


class UnexplainedErrorsSerializer(serializers.Serializer[dict[str, object]]):
    results = UnexplainedErrorSerializer(many=True)


class UnexplainedView(APIView):
    permission_classes = [CanRead]

    @extend_schema(parameters=[UnexplainedQuerySerializer], responses=UnexplainedErrorsSerializer)
    def get(self, request: Request) -> Response:
        """The 100 commonest error lines that no specific rule knows, commonest first."""
        query = validated(UnexplainedQuerySerializer, request.query_params)
        cluster, search = query.get("cluster", ""), query.get("q", "")
        errors = commonest_errors(visible_unexplained_lines(principal_of(request)), cluster, search)
        return Response(UnexplainedErrorsSerializer({"results": errors}).data)
