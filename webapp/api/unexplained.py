"""The commonest error lines that no exact rule knows."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from reliability.unexplained import UnexplainedError, commonest_errors
from webapp.accounts.access import visible_unexplained_lines
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.bodies import valid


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
        query = valid(UnexplainedQuerySerializer, request.query_params)
        cluster, search = query.get("cluster", ""), query.get("q", "")
        errors = commonest_errors(visible_unexplained_lines(principal_of(request)), cluster, search)
        return Response(UnexplainedErrorsSerializer({"results": errors}).data)
