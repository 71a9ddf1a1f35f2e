import time
from datetime import timedelta

import pytest

from ingest.models import BackfillRequest, DataSource, Feed, MetricSeries, Upload
from ingest.sources.configuration import remove_source, save_source
from tests.ingest.sending import send
from tests.ingest.sources.scene import END, FAULT, answer, connect, coverage, ecc, job, record


@pytest.fixture
def source(cluster, service, clock):
    service.series = [ecc(Hostname="gpu-1"), ecc(FAULT, instance="GPU-2.example.com:9400"), ecc(FAULT, node="gpu-21")]
    return connect(cluster, "prometheus", service.url)


def periods(service):
    return [
        (int(given["start"]) - END.timestamp(), int(given["end"]) - END.timestamp()) for _, given in service.requests
    ]


def test_a_failed_attempt_gets_the_metrics_of_its_nodes_and_time(cluster, source, service, clock):
    record(cluster)
    clock.run(days=2)

    assert (answer().sub_domain, answer().nodes, coverage("metrics").status) == ("hardware", ("gpu-2",), "present")
    assert periods(service) == [(-3900, 300)]
    assert set(MetricSeries.objects.values_list("node__name", flat=True)) == {"gpu-1", "gpu-2"}
    assert Feed.objects.get().state == "ok"


def test_jobs_that_did_not_end_badly_ask_nothing(cluster, source, service, clock):
    record(cluster, job(1, state="COMPLETED"), job(2, state="RUNNING"), job(3, state="PREEMPTED"), job(4, nodes=()))
    clock.run(hours=1)

    assert service.requests == []


def test_a_fresh_failure_is_answered_within_a_minute_and_its_aftermath_later(cluster, source, service, clock):
    clock.now = END + timedelta(seconds=2)
    save_source(source)
    service.series[1] = ecc(END.timestamp() + 1, node="gpu-2")  # scraped only after the job has died
    record(cluster)

    clock.run(seconds=50)
    assert answer().sub_domain == "hardware"
    clock.run(hours=1)
    assert periods(service) == [(-3900, 30), (30, 90), (90, 300)]
    assert [item.count for item in answer().evidence] == [1]


def test_a_long_hang_gets_its_end_and_the_minutes_in_which_it_stopped(cluster, source, service, clock):
    steps = [f" [2026-03-02 02:0{i}:00] iteration {i}/ 9 | lm loss: 2.0 |\n" for i in range(1, 6)]
    send(cluster, {"slurm-1.out": "".join(steps)})
    record(cluster, job(state="TIMEOUT", hours=48))
    clock.run(hours=1)

    assert periods(service) == [(-7200, 300), (-36600, -34800)]


def test_a_source_that_is_down_shows_in_coverage_and_is_tried_until_it_answers(cluster, source, service, clock):
    service.refusal = lambda given: (503, "<html>down</html>")
    record(cluster)
    clock.run(hours=1)

    told = "Prometheus: It answered 503: Service Unavailable. It will be asked again."
    assert (coverage("metrics").status, coverage("metrics").detail) == ("missing", told)
    assert (Feed.objects.get().state, Upload.objects.get().status) == ("failing", "done")
    assert len(service.requests) < 10

    service.refusal = None
    clock.run(hours=2)
    assert (answer().sub_domain, coverage("metrics").status, Feed.objects.get().state) == ("hardware", "present", "ok")


def test_an_empty_source_shows_in_coverage_and_only_the_silent_node_is_asked_again(cluster, source, service, clock):
    late = service.series.pop(1)
    record(cluster)
    clock.run(seconds=5)
    assert coverage("metrics").status == "partial"
    assert "Prometheus: It has nothing from gpu-2 for that time. It will be asked again." in coverage("metrics").detail

    service.series.append(late)
    clock.run(minutes=2)
    assert (answer().sub_domain, coverage("metrics").status) == ("hardware", "present")
    assert "gpu-1" not in service.requests[-1][1]["query"]


def test_a_source_that_stays_empty_is_given_up(cluster, source, service, clock):
    service.series = []
    record(cluster)
    clock.run(days=9)

    assert len(service.requests) == 5
    assert coverage("metrics").detail == "Prometheus: It has nothing from gpu-[1-2] for that time."


def test_new_settings_are_tried_at_once_and_removal_clears_the_coverage(cluster, source, service, clock):
    service.refusal = lambda given: (401, "no org id")
    record(cluster)
    clock.run(hours=1)
    service.refusal = lambda given: (400, {"status": "error", "error": "parse error"})

    save_source(DataSource.objects.get())
    clock.run(seconds=1)
    assert "parse error" in coverage("metrics").detail

    remove_source(source)
    clock.run(days=1)
    assert "Prometheus" not in coverage("metrics").detail
    assert not Feed.objects.exists()


def test_a_new_source_is_asked_about_recent_failures(cluster, service, clock):
    record(cluster, job(1), job(2, end=END - timedelta(days=40)))
    connect(cluster, "prometheus", service.url)
    clock.run(seconds=5)

    assert list(BackfillRequest.objects.values_list("attempt__job", flat=True)) == ["1"]
    assert len(service.requests) == 1


def test_500_array_tasks_share_a_few_requests(cluster, source, service, clock):
    service.series = []
    record(cluster, *(job(f"7_{i}", [f"n{i % 100}"], end=END - timedelta(seconds=i % 90)) for i in range(500)))
    clock.run(seconds=30)

    assert len(service.requests) == 2
    assert set(BackfillRequest.objects.values_list("empty_answers", flat=True)) == {1}


def test_a_months_history_keeps_to_the_rate_and_a_fresh_failure_goes_first(cluster, source, service, clock):
    DataSource.objects.update(requests_per_minute=5)
    record(cluster, *(job(day, ["old-1"], end=END - timedelta(days=day)) for day in range(2, 32)))
    clock.run(seconds=100)
    assert len(service.requests) == 10

    record(cluster, job(1))
    clock.run(seconds=100)
    assert len(service.requests) == 20
    assert "gpu-2" in service.requests[10][1]["query"]


def test_retry_after_is_obeyed(cluster, source, service, clock):
    service.refusal = lambda given: (429, "too many outstanding requests", ("Retry-After", "600"))
    record(cluster)

    clock.run(seconds=590)
    assert len(service.requests) == 1
    clock.run(seconds=20)
    assert len(service.requests) == 2


def test_a_slow_source_times_out(cluster, source, service, clock):
    DataSource.objects.update(timeout_seconds=1)
    service.refusal = lambda given: time.sleep(1.2)
    record(cluster)
    clock.run(seconds=1)

    assert "It did not answer within 1 s." in coverage("metrics").detail


@pytest.mark.parametrize(
    ("refusal", "told"),
    [
        ((200, "<html>Sign in</html>"), "Its answer is not one of Prometheus's."),
        ((302, "", ("Location", "/login")), "Give the address that it redirects to."),
        ((401, "bad credentials s3cr3t-value"), "bad credentials [masked]. Check the username"),
    ],
)
def test_other_answers_are_explained(cluster, source, service, clock, refusal, told):
    DataSource.objects.update(secret="s3cr3t-value")
    service.refusal = lambda given: refusal
    record(cluster)
    clock.run(seconds=1)

    assert told in coverage("metrics").detail
    assert len(service.requests) == 1


@pytest.mark.parametrize(("username", "header"), [("", "Bearer pw"), ("me", "Basic bWU6cHc=")])
def test_credentials_and_the_tenant_are_sent(cluster, source, service, clock, username, header):
    DataSource.objects.update(username=username, secret="pw", tenant="team-a")
    record(cluster)
    clock.run(seconds=1)

    ((headers, _),) = service.requests
    assert (headers["Authorization"], headers["X-Scope-OrgID"]) == (header, "team-a")


def test_a_refused_query_of_one_attempt_does_not_hold_up_the_others(cluster, source, service, clock):
    old = END - timedelta(days=3)
    service.refusal = lambda given: int(given["end"]) > END.timestamp() and (400, "no")
    record(cluster, job(1), job(2, end=old))
    clock.run(seconds=5)

    assert "It answered 400" in coverage("metrics", 1).detail
    assert coverage("metrics", 2).status == "present"
