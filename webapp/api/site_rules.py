"""The rules that admins save: drafting, previewing, saving and rolling back, and the rules that are proposed."""

from typing import Any

import msgspec
from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView

from attribution.diagnosis import DiagnosisResult
from attribution.masking import sanitize
from reliability.audit import clean_text
from reliability.models import SavedRule, SavedRuleVersion
from reliability.models.rules import MAX_RULE_NAME_LENGTH
from reliability.rules import previews, proposals, saved
from reliability.rules.checks import MAX_FILE_BYTES
from reliability.rules.drafts import ACTIONS
from reliability.rules.origins import draft_from
from reliability.verdict_changes import AgreementChange
from webapp.accounts.access import visible_toml
from webapp.accounts.permissions import IsAdmin, IsAdminOrReadFleet, principal_of
from webapp.api.fields import IdField
from webapp.api.policies import AnyFormat
from webapp.api.requests import validated
from webapp.pages.site_rules import TOML, toml_response

MAX_VERSION = 2**31 - 1


def _toml_field() -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False, help_text=f"A rule file of at most {MAX_FILE_BYTES:,} bytes.")


class SeenVersionSerializer(serializers.Serializer[None]):
    version = serializers.IntegerField(
        required=False,
        min_value=0,
        max_value=MAX_VERSION,
        help_text="The rule's version as you last read it, or 0 for a new rule. The answer is 409 if it has changed "
        "since, or if you leave this out and somebody else saved that version.",
    )


class ChangedRuleSerializer(SeenVersionSerializer):
    toml = _toml_field()


class NewRuleSerializer(ChangedRuleSerializer):
    name = serializers.CharField(max_length=MAX_RULE_NAME_LENGTH)


class RollbackSerializer(SeenVersionSerializer):
    to = serializers.IntegerField(min_value=1, max_value=MAX_VERSION, help_text="The version to bring back.")


class _MaskedToml(serializers.ModelSerializer[Any]):
    def to_representation(self, instance: Any) -> dict[str, Any]:
        reader = principal_of(self.context["request"])
        return super().to_representation(instance) | {"toml": visible_toml(reader, instance.toml)}


class SiteRuleSerializer(_MaskedToml):
    removed = serializers.BooleanField(read_only=True)

    class Meta:
        model = SavedRule
        fields = ["id", "name", "version", "toml", "removed", "author", "saved_at"]


class SiteRuleVersionSerializer(_MaskedToml):
    class Meta:
        model = SavedRuleVersion
        fields = ["number", "toml", "restores", "author", "saved_at"]


class DraftOriginSerializer(serializers.Serializer[None]):
    log = IdField(required=False, help_text="With `line`, the line to draft from.")
    line = IdField(required=False)
    alike = serializers.BooleanField(required=False, help_text="Cover the unexplained errors of the line's shape too.")
    override = IdField(required=False, help_text="Or draft from the error of this override's attempt.")
    proposal = serializers.CharField(required=False, help_text="Or draft the rule that has been proposed.")
    title = serializers.CharField(required=False, max_length=MAX_RULE_NAME_LENGTH)
    sub_domain = serializers.ChoiceField(list(ACTIONS), required=False)
    action = serializers.CharField(required=False, max_length=2000)


class RuleDraftSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(source="draft.title")
    sub_domain = serializers.CharField(source="draft.sub_domain", help_text="Empty if nobody has said whose it is.")
    pattern = serializers.CharField(source="draft.pattern")
    toml = serializers.CharField(source="draft.as_toml")
    log = serializers.IntegerField(source="error.log", allow_null=True)
    line = serializers.IntegerField(source="error.line", allow_null=True)
    text = serializers.CharField(source="error.text", help_text="The line, with its secrets masked.")


class RuleTrialSerializer(serializers.Serializer[None]):
    name = serializers.CharField(max_length=MAX_RULE_NAME_LENGTH, help_text="A saved rule of this name is replaced.")
    toml = _toml_field()
    seconds = serializers.IntegerField(min_value=1, max_value=previews.MAX_SECONDS, default=previews.QUICK_SECONDS)
    log = IdField(required=False, help_text="A log to read first.")


class PreviewedLineSerializer(serializers.Serializer[previews.MatchedLine]):
    log, line = serializers.IntegerField(), serializers.IntegerField(allow_null=True)
    file, text = serializers.CharField(), serializers.CharField()
    repeats = serializers.IntegerField(help_text="How many lines of this log match.")


class PreviewedDiagnosisSerializer(serializers.Serializer[DiagnosisResult]):
    outcome, sub_domain, cause, confidence, summary = (serializers.CharField() for _ in range(5))
    nodes = serializers.ListField(child=serializers.CharField())


class PreviewedAttemptSerializer(serializers.Serializer[previews.ComparedAttempt]):
    attempt = serializers.IntegerField(source="attempt.pk")
    job = serializers.SerializerMethodField()
    before, after = PreviewedDiagnosisSerializer(source="old"), PreviewedDiagnosisSerializer(source="new")
    override = serializers.IntegerField(source="override.pk", allow_null=True)
    agreement = serializers.SerializerMethodField(help_text=", ".join(one.name.lower() for one in AgreementChange))

    def get_job(self, compared: previews.ComparedAttempt) -> str:
        return sanitize(compared.attempt.job)

    def get_agreement(self, compared: previews.ComparedAttempt) -> str | None:
        return compared.agreement.name.lower() if compared.agreement else None


class RulePreviewSerializer(serializers.Serializer[previews.RulePreview]):
    complete = serializers.BooleanField(source="is_complete", help_text="False if the time ran out first.")
    affects_all_jobs = serializers.BooleanField(help_text="It changes a built-in entry, a metric or a progress rule.")
    logs = serializers.IntegerField(help_text="The stored logs of the kinds that the rule reads.")
    logs_read, logs_matched, lines_matched = (serializers.IntegerField() for _ in range(3))
    lines = PreviewedLineSerializer(many=True, help_text=f"The first match in up to {previews.MAX_SHOWN_LINES} logs.")
    jobs = serializers.IntegerField(help_text="The jobs that the logs which were read may affect.")
    jobs_compared = serializers.IntegerField()
    completed_jobs = serializers.IntegerField(help_text="The jobs that printed a matching line and ended well.")
    changes = PreviewedAttemptSerializer(many=True, help_text="The attempts whose verdicts would change.")
    reviewed = PreviewedAttemptSerializer(many=True, help_text="Overridden or confirmed, so their verdicts stay.")
    agreement = serializers.DictField(child=serializers.IntegerField(), help_text="Counts `reviewed` by agreement.")


class SiteRuleViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[SavedRule]):
    """A named rule file. Each change is a new version, and the stored attempts that it affects are diagnosed again."""

    queryset = SavedRule.objects.all()
    serializer_class = SiteRuleSerializer
    permission_classes = [IsAdminOrReadFleet]

    @extend_schema(request=NewRuleSerializer, responses={201: SiteRuleSerializer})
    def create(self, request: Request) -> Response:
        """Save a rule, or a new version of the rule that has this name."""
        sent = validated(NewRuleSerializer, request.data)
        rule = saved.save(principal_of(request), sent["name"], sent["toml"], sent.get("version"))
        return Response(self.get_serializer(rule).data, status.HTTP_201_CREATED)

    @extend_schema(request=ChangedRuleSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Save a new version."""
        rule, sent = self.get_object(), validated(ChangedRuleSerializer, request.data)
        rule = saved.save(principal_of(request), rule.name, sent["toml"], sent.get("version"))
        return Response(self.get_serializer(rule).data)

    @extend_schema(parameters=[SeenVersionSerializer])
    def destroy(self, request: Request, pk: str) -> Response:
        """Take the rule out of force. Its versions stay, so it can be rolled back."""
        seen = validated(SeenVersionSerializer, request.query_params).get("version")
        saved.remove(principal_of(request), self.get_object(), seen)
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses=SiteRuleVersionSerializer(many=True))
    @action(detail=True, serializer_class=SiteRuleVersionSerializer)
    def versions(self, request: Request, pk: str) -> Response:
        """Oldest first. A version with an empty `toml` removed the rule."""
        versions: Any = self.get_object().versions.all()
        page = self.paginate_queryset(versions)
        return self.get_paginated_response(self.get_serializer(page, many=True).data)

    @extend_schema(request=RollbackSerializer)
    @action(detail=True, methods=["post"], url_path="roll-back")
    def roll_back(self, request: Request, pk: str) -> Response:
        """Save an earlier version again, as the newest."""
        rule, sent = self.get_object(), validated(RollbackSerializer, request.data)
        rule = saved.roll_back(principal_of(request), rule, sent["to"], sent.get("version"))
        return Response(self.get_serializer(rule).data)

    @extend_schema(responses={(200, TOML): OpenApiTypes.STR})
    @action(detail=False, permission_classes=[IsAdmin], content_negotiation_class=AnyFormat)
    def export(self, request: Request) -> HttpResponse:
        """The saved rules that are in force, as one file for `rules load` and `diagnose --rules`."""
        return toml_response("site-rules", saved.export_rules())

    @extend_schema(request=DraftOriginSerializer, responses=RuleDraftSerializer)
    @action(detail=False, methods=["post"], permission_classes=[IsAdmin])
    def draft(self, request: Request) -> Response:
        """Draft a rule from the template of a line. Nothing is saved."""
        sent = validated(DraftOriginSerializer, request.data)
        words = {name: clean_text(sent.pop(name)) for name in ("title", "sub_domain", "action") if name in sent}
        draft, error = draft_from(**sent)
        draft = msgspec.structs.replace(draft, **{"action": ""} | words)
        return Response(RuleDraftSerializer({"draft": draft, "error": error}).data)

    @extend_schema(request=RuleTrialSerializer, responses=RulePreviewSerializer)
    @action(detail=False, methods=["post"], permission_classes=[IsAdmin])
    def preview(self, request: Request) -> Response:
        """Try a rule on as much of the history as `seconds` allows. Nothing is saved."""
        sent = validated(RuleTrialSerializer, request.data)
        found = previews.preview(saved.check(sent["name"], sent["toml"]), sent["seconds"], sent.get("log"))
        return Response(RulePreviewSerializer(found).data)


class RuleProposalSerializer(RuleDraftSerializer):
    key = serializers.CharField()
    jobs = serializers.IntegerField(help_text="How many were overridden in this way.")
    attempts = serializers.SerializerMethodField(help_text="The overridden attempts, the latest override first.")
    reviewers = serializers.ListField(child=serializers.CharField())
    declined_by = serializers.CharField(help_text="Empty unless it was declined.")

    def get_attempts(self, proposal: proposals.RuleProposal) -> list[int]:
        return [review.attempt for review in proposal.reviews]


class RuleProposalsSerializer(serializers.Serializer[dict[str, object]]):
    results = RuleProposalSerializer(many=True)


class RuleProposalsView(APIView):
    permission_classes = [IsAdminOrReadFleet]

    @extend_schema(responses=RuleProposalsSerializer)
    def get(self, request: Request) -> Response:
        """A rule for each error that reviewers keep overriding in one way. Save its `name` and `toml` to accept it."""
        return Response(RuleProposalsSerializer({"results": proposals.proposals()}).data)


class DeclinedProposalView(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request, key: str) -> Response:
        """Decline a proposed rule."""
        proposals.decline(principal_of(request), _proposal(key))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, key: str) -> Response:
        """Have a declined rule proposed again."""
        proposals.reopen(principal_of(request), _proposal(key))
        return Response(status=status.HTTP_204_NO_CONTENT)


def _proposal(key: str) -> proposals.RuleProposal:
    if not (proposal := proposals.proposal_with(key)):
        raise NotFound("No rule with this key is proposed. /api/v1/rule-proposals/ lists them.")
    return proposal


_router = SimpleRouter()
_router.register("site-rules", SiteRuleViewSet, basename="api-site-rule")
urlpatterns = [
    *_router.urls,
    path("rule-proposals/", RuleProposalsView.as_view()),
    path("rule-proposals/<slug:key>/decline/", DeclinedProposalView.as_view()),
]
