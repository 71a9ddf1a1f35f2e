"""The rule catalogue, and the commonest error lines that no exact rule knows."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.rule_schema import Symptom
from attribution.ruleset import RuleError
from ingest.rules import current_rules
from reliability.unexplained_errors import UnexplainedError, commonest_errors
from webapp.accounts.access import visible_unexplained_lines
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.errors import error_response
from webapp.api.requests import validated


class SymptomSerializer(serializers.Serializer[Symptom]):
    id = serializers.CharField()
    title = serializers.CharField()
    sub_domain = serializers.CharField()
    explanation = serializers.CharField()
    action = serializers.CharField(help_text="A diagnosis fills in its placeholders, such as {node}.")
    rules = serializers.SerializerMethodField(help_text="The ids of the rules that find it.")

    def get_rules(self, symptom: Symptom) -> list[str]:
        return [rule.id for rule in self.context["rules"].rules_for(symptom.id)]


class CatalogueSerializer(serializers.Serializer[dict[str, object]]):
    ruleset = serializers.CharField()
    symptoms = SymptomSerializer(many=True)


class CatalogueView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses=CatalogueSerializer)
    def get(self, request: Request) -> Response:
        """The symptoms that the built-in rules and the site's know."""
        try:
            rules = current_rules()
        except RuleError as error:
            return error_response(f"The site's rules are broken. {error}", status.HTTP_503_SERVICE_UNAVAILABLE)
        catalogue: dict[str, object] = {"ruleset": rules.hash, "symptoms": rules.symptoms.values()}
        return Response(CatalogueSerializer(catalogue, context={"rules": rules}).data)


class UnexplainedQuerySerializer(serializers.Serializer[None]):
    cluster = serializers.CharField(required=False, allow_blank=True)
    q = serializers.CharField(required=False, allow_blank=True, help_text="Words that the line has.")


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
        """The 100 commonest error lines that no exact rule knows, commonest first."""
        query = validated(UnexplainedQuerySerializer, request.query_params)
        cluster, search = query.get("cluster", ""), query.get("q", "")
        errors = commonest_errors(visible_unexplained_lines(principal_of(request)), cluster, search)
        return Response(UnexplainedErrorsSerializer({"results": errors}).data)
