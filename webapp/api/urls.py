from django.urls import path, re_path
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter

from webapp.api import figure_lists, site_rules, sources, tickets, updates
from webapp.api.alerts import AlertTargetViewSet, MessageViewSet, SilenceViewSet
from webapp.api.changes import ChangeViewSet
from webapp.api.clusters import ClusterViewSet, DemoView
from webapp.api.cohorts import CohortIncidentsView, CohortsView, NodeVersionsView
from webapp.api.errors import no_such_call
from webapp.api.feeds import FeedViewSet, LinesView, ParcelView
from webapp.api.gpus import GpuViewSet
from webapp.api.idle_checks import CheckOutcomesView, IdleChecksView
from webapp.api.incidents import IncidentViewSet
from webapp.api.jobs import AttemptViewSet, ComparisonView, FaultMetricsView, TimelineView
from webapp.api.log_search import LogSearchView
from webapp.api.logs import LogViewSet
from webapp.api.nodes import ExclusionsView, FleetMapView, NodeActionViewSet, NodeViewSet, OrdersView
from webapp.api.notes import AuditViewSet, NoteViewSet
from webapp.api.otlp import OtlpLogsView, OtlpMetricsView
from webapp.api.outages import OutageViewSet, ReasonPatternViewSet
from webapp.api.overrides import OverrideViewSet
from webapp.api.owners import JobCommentsView, OwnerAddressViewSet, OwnerAdviceView
from webapp.api.people import PeopleViewSet, TokenViewSet
from webapp.api.placement import PlacementView
from webapp.api.probes import HeartbeatsView, ProbeTokenView, ProgressView, SwapsView
from webapp.api.recovery import RecoveryView
from webapp.api.reliability import NodeAdviceView, ReliabilityTargetsView, ReliabilityView
from webapp.api.reports import ReportScheduleView, ReportViewSet
from webapp.api.rules import CatalogueView, MatchedAttemptsView, MatchedNodesView, UnexplainedView
from webapp.api.runs import RunViewSet
from webapp.api.setup import SetupView
from webapp.api.sign_on import GroupMappingViewSet, SignOnTestView, SignOnView
from webapp.api.strict_input import with_strict_input
from webapp.api.suspects import ClearNodeView, LikelyNodesView, SuspectsView
from webapp.api.uploads import UploadViewSet
from webapp.api.webhooks import WebhookDeliveryViewSet, WebhookViewSet

router = SimpleRouter()
router.register("actions", NodeActionViewSet, basename="api-action")
router.register("attempts", AttemptViewSet, basename="api-attempt")
router.register("changes", ChangeViewSet, basename="api-change")
router.register("clusters", ClusterViewSet, basename="api-cluster")
router.register("feeds", FeedViewSet, basename="api-feed")
router.register("audit", AuditViewSet, basename="api-audit")
router.register("incidents", IncidentViewSet, basename="api-incident")
router.register("notes", NoteViewSet, basename="api-note")
router.register("overrides", OverrideViewSet, basename="api-override")
router.register("logs", LogViewSet, basename="api-log")
router.register("runs", RunViewSet, basename="api-run")
router.register("nodes", NodeViewSet, basename="api-node")
router.register("gpus", GpuViewSet, basename="api-gpu")
router.register("outages", OutageViewSet, basename="api-outage")
router.register("reason-patterns", ReasonPatternViewSet, basename="api-reason-pattern")
router.register("reports", ReportViewSet, basename="api-report")
router.register("alert-targets", AlertTargetViewSet, basename="api-alert-target")
router.register("webhooks", WebhookViewSet, basename="api-webhook")
router.register("webhook-deliveries", WebhookDeliveryViewSet, basename="api-webhook-delivery")
router.register("silences", SilenceViewSet, basename="api-silence")
router.register("messages", MessageViewSet, basename="api-message")
router.register("owner-addresses", OwnerAddressViewSet, basename="api-owner-address")
router.register("people", PeopleViewSet, basename="api-person")
router.register("group-mappings", GroupMappingViewSet, basename="api-group-mapping")
router.register("tokens", TokenViewSet, basename="api-token")
router.register("uploads", UploadViewSet, basename="api-upload")

calls = [
    *updates.urlpatterns,  # before the router, which would take "updates" for an id
    *router.urls,
    *sources.urlpatterns,
    *tickets.urlpatterns,
    *figure_lists.urlpatterns,
    path("clusters/<str:name>/feeds/<str:feed>/", ParcelView.as_view()),
    path("attempts/<int:pk>/timeline/", TimelineView.as_view()),
    path("attempts/<int:pk>/comparison/", ComparisonView.as_view()),
    path("attempts/<int:pk>/owner-advice/", OwnerAdviceView.as_view()),
    path("clusters/<str:name>/job-comments/", JobCommentsView.as_view()),
    path("attempts/<int:pk>/metrics/", FaultMetricsView.as_view()),
    path("clusters/<str:name>/feeds/<str:feed>/actions/", OrdersView.as_view()),
    path("clusters/<str:name>/setup/", SetupView.as_view()),
    path("clusters/<str:name>/exclusions/", ExclusionsView.as_view()),
    path("clusters/<str:name>/feeds/<str:feed>/lines/", LinesView.as_view()),
    path("clusters/<str:name>/otlp/v1/logs", OtlpLogsView.as_view()),
    path("clusters/<str:name>/otlp/v1/metrics", OtlpMetricsView.as_view()),
    path("clusters/<str:name>/idle-checks/", IdleChecksView.as_view()),
    path("clusters/<str:name>/idle-checks/outcomes/", CheckOutcomesView.as_view()),
    path("clusters/<str:name>/placement/", PlacementView.as_view()),
    path("clusters/<str:name>/suspects/", SuspectsView.as_view()),
    path("attempts/<int:pk>/likely-nodes/", LikelyNodesView.as_view()),
    path("nodes/<int:pk>/clear/", ClearNodeView.as_view()),
    path("clusters/<str:name>/map/", FleetMapView.as_view()),
    path("clusters/<str:name>/report-schedule/", ReportScheduleView.as_view()),
    path("cohorts/", CohortsView.as_view()),
    path("cohorts/incidents/", CohortIncidentsView.as_view()),
    path("nodes/<int:pk>/versions/", NodeVersionsView.as_view()),
    path("demo/", DemoView.as_view()),
    path("clusters/<str:name>/progress/", ProgressView.as_view()),
    path("sign-on/", SignOnView.as_view()),
    path("sign-on/test/", SignOnTestView.as_view()),
    path("clusters/<str:name>/probe-tokens/", ProbeTokenView.as_view()),
    path("recovery/", RecoveryView.as_view()),
    path("heartbeats/", HeartbeatsView.as_view()),
    path("swaps/", SwapsView.as_view()),
    path("clusters/<str:name>/reliability-targets/", ReliabilityTargetsView.as_view()),
    path("reliability/", ReliabilityView.as_view()),
    path("reliability/nodes/", NodeAdviceView.as_view()),
    path("rules/", CatalogueView.as_view()),
    path("rules/attempts/", MatchedAttemptsView.as_view()),
    path("rules/nodes/", MatchedNodesView.as_view()),
    path("search/", LogSearchView.as_view()),
    *site_rules.urlpatterns,
    path("unexplained/", UnexplainedView.as_view()),
    path("schema/", SpectacularJSONAPIView.as_view(), name="api-schema"),
]
urlpatterns = [*with_strict_input(calls), re_path("", no_such_call)]
