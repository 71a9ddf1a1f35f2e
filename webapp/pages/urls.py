from django.urls import path
from django.views.generic import RedirectView

from webapp.accounts.permissions import for_viewers
from webapp.charts.chart import plotly_script
from webapp.pages import alerts, clusters, nodes, people, reports, sources, uploads
from webapp.pages import fleet_urls as fleet
from webapp.pages import review_urls as review
from webapp.pages.feeds import feeds_page, remove_feed
from webapp.pages.jobs import job_list, job_metrics, job_page
from webapp.pages.logs import log_download, log_viewer
from webapp.pages.reliability import advice_part, overview, reliability_page, run_list, run_page
from webapp.pages.rules import rule_catalogue, unexplained_page

urlpatterns = [
    path("", overview, name="home"),
    path("reliability/", reliability_page, name="reliability"),
    path("reliability/nodes/", advice_part, name="reliability-nodes"),
    path("runs/", run_list, name="runs"),
    path("runs/<int:pk>/", run_page, name="run"),
    path("jobs/", job_list, name="jobs"),
    path("jobs/<int:pk>/", job_page, name="job"),
    path("jobs/<int:pk>/metrics/", job_metrics, name="job-metrics"),
    *fleet.urlpatterns,
    path("logs/<int:pk>/", log_viewer, name="log"),
    path("logs/<int:pk>/download/", log_download, name="log-download"),
    path("charts/plotly.min.js", for_viewers(plotly_script), name="plotly"),
    *review.urlpatterns,
    *reports.urlpatterns,
    *alerts.urlpatterns,
    path("import/", uploads.import_page, name="imports"),
    path("import/<int:pk>/", uploads.upload_page, name="upload"),
    path("import/<int:pk>/retry/", uploads.retry, name="retry-upload"),
    path("nodes/<int:pk>/drain/", nodes.request_node_action, {"kind": "drain"}, name="drain-node"),
    path("nodes/<int:pk>/return/", nodes.request_node_action, {"kind": "return"}, name="return-node"),
    path("actions/<int:pk>/withdraw/", nodes.withdraw_node_action, name="withdraw-action"),
    path("feeds/", feeds_page, name="feeds"),
    path("feeds/<int:pk>/remove/", remove_feed, name="remove-feed"),
    path("rules/", rule_catalogue, name="rules"),
    path("rules/unexplained/", unexplained_page, name="unexplained"),
    path("settings/", RedirectView.as_view(pattern_name="settings-clusters")),
    path("settings/clusters/", clusters.clusters_page, name="settings-clusters"),
    path("settings/clusters/demo/", clusters.add_demo, name="add-demo"),
    path("settings/clusters/<int:pk>/zone/", clusters.change_zone, name="change-zone"),
    path("settings/clusters/<int:pk>/name/", clusters.change_name, name="change-name"),
    path("settings/clusters/<int:pk>/delete/", clusters.delete, name="delete-cluster"),
    path("settings/clusters/<int:pk>/price/", clusters.change_price, name="change-price"),
    path("settings/clusters/demo/remove/", clusters.remove_simulated, name="remove-simulated"),
    *sources.urlpatterns,
    *alerts.target_urlpatterns,
    path("settings/people/", people.people_page, name="settings-people"),
    path("settings/people/<int:pk>/", people.person_page, name="settings-person"),
    path("settings/people/<int:pk>/link/", people.new_link, name="new-link"),
    path("settings/tokens/", people.tokens_page, name="settings-tokens"),
    path("settings/tokens/<int:pk>/revoke/", people.revoke, name="revoke-token"),
]
