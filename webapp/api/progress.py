"""Steps and checkpoints that a job reports itself."""

from datetime import UTC

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.evidence import TRAINING_KINDS, MarkKind
from attribution.extract.marks import LONGEST_RUN_ID
from ingest.readers.jobs.records import JOB_ID
from reliability.figures.windows import YEARS
from reliability.runs.reporting import Report, report_progress
from webapp.accounts.permissions import CanUpload
from webapp.api.bodies import valid
from webapp.api.cluster_lookup import check_writes_to, cluster_named

MOST_MARKS = 5000


class ProgressMarkSerializer(serializers.Serializer[Report]):
    kind = serializers.ChoiceField([kind.value for kind in TRAINING_KINDS])
    time = serializers.DateTimeField(default_timezone=UTC, help_text="In UTC unless it has an offset.")
    step = serializers.IntegerField(required=False, allow_null=True, min_value=0, max_value=10**15)
    seconds = serializers.FloatField(
        required=False,
        allow_null=True,
        min_value=0,
        max_value=10**7,
        help_text="How long one step took, or how long the save held up training.",
    )

    def validate(self, attrs: dict[str, object]) -> Report:
        report = Report(**{**attrs, "kind": MarkKind(str(attrs["kind"]))})  # type: ignore[arg-type]
        if report.time.year not in YEARS or report.seconds != report.seconds:
            raise serializers.ValidationError(f"Give a time from {YEARS[0]} to {YEARS[-1]}, and seconds as a number.")
        return report


class ProgressSerializer(serializers.Serializer[None]):
    job = serializers.RegexField(rf"^(?:{JOB_ID.pattern})$", help_text="The scheduler's id, such as 4242 or 15_0.")
    run = serializers.CharField(default="", max_length=LONGEST_RUN_ID, help_text="Jobs that give the same are one run.")
    marks = serializers.ListField(child=ProgressMarkSerializer(), default=list, max_length=MOST_MARKS)


class ProgressView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request=ProgressSerializer, responses={204: None})
    def post(self, request: Request, name: str) -> Response:
        """Marks may be sent twice, in any order, and before the job's record. They take the place of its log's."""
        check_writes_to(request, name)
        cluster = cluster_named(name)
        sent = valid(ProgressSerializer, request.data)
        report_progress(cluster.pk, sent["job"], sent["marks"], sent["run"])
        return Response(status=status.HTTP_204_NO_CONTENT)
