import pytest

from ingest.models import Attempt
from tests.webapp.charts.checks import check
from tests.webapp.pages.evidence import job_address, lost_gpu, record, sacct, traceback
from tests.webapp.pages.large_job import BAD_NODE, large_job
from tests.webapp.people import signed_in, with_token


@pytest.fixture
def failed(cluster, send):
    send(cluster, large_job(nodes=40, measured=16))
    return Attempt.objects.get(number=2)


def test_the_timeline_has_every_attempt_and_folds_the_nodes_that_only_echo(viewer, failed):
    context = viewer.get(f"/jobs/{failed.pk}/").context
    attempts, lanes = check(context["attempts_chart"]), check(context["lanes_chart"])

    assert attempts["layout"]["yaxis"]["ticktext"] == ["Attempt 1", "<b>Attempt 2</b>"]
    assert lanes["layout"]["yaxis"]["ticktext"] == ["Attempt 2", f"<b>{BAD_NODE}</b>", "39 other nodes"]
    assert [name for name, *_ in lanes["zooms"]] == ["Around the fault", "Whole attempt", "Last 15 minutes"]


def test_every_mark_opens_an_item_of_the_trail(viewer, failed):
    response = viewer.get(f"/jobs/{failed.pk}/")

    links = {row.link for row in response.context["lanes_chart"].table.rows}

    assert len(links) == len(failed.diagnosis.answer.evidence)
    assert all(f'id="{link[1:]}"' in response.text for link in links)


def test_a_hang_with_no_root_opens_where_the_waiting_began(viewer, cluster, send):
    send(cluster, {name: text for name, text in lost_gpu().items() if "syslog" not in name})

    opening = viewer.get(job_address()).context["lanes_chart"].zooms[0]

    assert opening.start < "2026-03-02 11:48:10" < "2026-03-02 11:58:10" < opening.end


def test_a_symptom_long_after_the_end_does_not_widen_the_opening_view(viewer, failed):
    late = failed.diagnosis.body["evidence"][1]
    late["time"] = "2026-03-02T15:00:00Z"
    failed.diagnosis.save()

    zooms = viewer.get(f"/jobs/{failed.pk}/").context["lanes_chart"].zooms

    assert zooms[0].end < "2026-03-02 12:00" < "2026-03-02 15:00" < zooms[-1].end


def test_times_are_drawn_in_the_clusters_zone(viewer, cluster, send):
    cluster.timezone = "Asia/Tokyo"
    cluster.save()
    send(cluster, {"sacct.txt": sacct(record())})

    chart = viewer.get(job_address()).context["attempts_chart"]

    assert chart.traces[1]["base"] == ["2026-03-02 10:00:00"]


def test_a_job_without_times_has_no_timeline_and_loads_no_chart(viewer, cluster, send):
    send(cluster, {"slurm-4242.out": traceback("KeyError: 1")})

    assert "plotly" not in viewer.get(job_address()).text


def test_metrics_show_the_cited_counter_then_what_differs_and_leave_out_what_never_moved(viewer, failed):
    assert f'hx-get="/jobs/{failed.pk}/metrics/"' in viewer.get(f"/jobs/{failed.pk}/").text

    panels = viewer.get(f"/jobs/{failed.pk}/metrics/").context["panels"]

    assert [panel.metric for panel in panels] == ["DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "DCGM_FI_DEV_POWER_USAGE"]
    assert {panel.finding for panel in panels} == {f"{BAD_NODE} GPU 1 moved outside the range of the other nodes."}
    assert set(check(panels[0].chart)["traces"][-1]["y"]) - {None} == {0, 2}


def test_a_job_with_no_metrics_asks_for_none(viewer, cluster, send):
    send(cluster, lost_gpu())

    assert "/metrics/" not in viewer.get(job_address()).text
    assert viewer.get(f"{job_address()}metrics/").text.strip() == ""


def test_the_api_gives_what_the_page_draws(failed):
    api = with_token("viewer")

    timeline, metrics = (api.get(f"/api/v1/attempts/{failed.pk}/{part}/").json() for part in ("timeline", "metrics"))

    activities = [phase["activity"] for phase in timeline["attempts"][1]["phases"]]
    assert activities == ["queued", "starting", "training", "unsaved", "silent"]
    assert [save["step"] for save in timeline["attempts"][1]["checkpoints"]] == [40, 80]
    assert [(lane["standing"], lane["count"]) for lane in timeline["lanes"]] == [("blamed", 1), ("other", 39)]
    assert (metrics["suspects"], metrics["metrics"][0]["other_nodes"]) == ([BAD_NODE], 12)


def test_a_limited_viewer_gets_only_their_own_job_and_its_time(failed):
    own, other = (signed_in("viewer", slurm_accounts=[account]) for account in ("speech", "vision"))
    calls = f"/api/v1/attempts/{failed.pk}"

    for address in (f"{calls}/timeline/", f"{calls}/metrics/", f"/jobs/{failed.pk}/metrics/"):
        assert (own.get(address).status_code, other.get(address).status_code) == (200, 404)
    assert own.get(f"{calls}/metrics/").json()["metrics"][0]["times"][-1] == "2026-03-02T11:51:00Z"
