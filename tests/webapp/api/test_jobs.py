from base64 import b64encode

import pytest

from ingest.models import Attempt, Cluster, Stream
from reliability.models import Incident, Verdict
from tests.reliability.scenes import DAY, job
from tests.webapp.pages.evidence import XID, lost_gpu, record, sacct, traceback
from tests.webapp.people import with_token

ATTEMPTS = "/api/v1/attempts/"
OTHER_JOB = record(job=7, user="u2", account="vision", state="COMPLETED", day="2026-04-20", on="gpu-09")


def jobs(client, **query):
    return [attempt["job"] for attempt in client.get(ATTEMPTS, query).json()["results"]]


def test_an_attempt_has_its_diagnosis_and_verdict(send, cluster, admin):
    send(cluster, lost_gpu())

    [attempt] = admin.get(ATTEMPTS, {"cluster": "alpha", "job": "4242"}).json()["results"]

    cause = attempt["diagnosis"]["cause"]
    assert attempt["verdict"] == {"sub_domain": "hardware", "cause": cause, "nodes": ["gpu-02"], "overridden": False}
    assert attempt["incident"] == Incident.objects.get().pk
    assert admin.get(f"{ATTEMPTS}{attempt['id']}/").json() == attempt


def test_an_attempt_that_is_not_yet_diagnosed_has_no_verdict(send, cluster, admin):
    send(cluster, lost_gpu())
    Attempt.objects.update(diagnosis=None)
    Verdict.objects.all().delete()

    [attempt] = admin.get(ATTEMPTS).json()["results"]

    assert (attempt["diagnosis"], attempt["verdict"], attempt["logs"]) == (None, None, None)


def test_the_root_can_be_followed_to_its_line(send, cluster, admin):
    send(cluster, lost_gpu())
    [attempt] = admin.get(ATTEMPTS).json()["results"]
    root = attempt["diagnosis"]["evidence"][0]

    lines = admin.get(f"/api/v1/logs/{attempt['logs'][root['file']]}/lines/", {"start": root["line"], "count": 1})

    assert lines.json() == [{"number": root["line"], "text": XID, "cut": False}]


def test_earlier_diagnoses_are_kept(send, cluster, admin):
    send(cluster, {"sacct.txt": sacct(record())})
    send(cluster, lost_gpu())

    history = admin.get(f"{ATTEMPTS}{Attempt.objects.get().pk}/diagnoses/").json()["results"]

    assert [past["diagnosis"]["sub_domain"] for past in history] == ["unattributed", "hardware"]


@pytest.mark.parametrize(
    "query",
    [
        {"cluster": "beta"},
        {"job": "7"},
        {"outcome": "completed"},
        {"sub_domain": "none"},
        {"user": "u2"},
        {"account": "vision"},
        {"node": "gpu-09.example.org"},
        {"from": "2026-04-01T00:00:00Z"},
    ],
)
def test_the_list_can_be_filtered(send, cluster, admin, query):
    send(cluster, lost_gpu())
    send(Cluster.objects.create(name="beta"), {"sacct.txt": sacct(OTHER_JOB)})

    assert jobs(admin, **query) == ["7"]


@pytest.mark.parametrize(
    ("query", "code"),
    [
        ({"outcome": "sad"}, 400),
        ({"from": "soon"}, 400),
        ({"from": "0001-01-01T00:00:00+10:00"}, 400),
        ({"job": "\0"}, 400),
        ({"cursor": b64encode(b"p=x")}, 404),
    ],
)
def test_a_bad_query_is_refused(admin, query, code):
    assert admin.get(ATTEMPTS, query).status_code == code


def test_the_cursor_gives_each_attempt_once_at_a_fixed_cost(send, cluster, admin, django_assert_max_num_queries):
    send(cluster, {"sacct.txt": sacct(*(record(job=job) for job in range(1, 26)))})

    seen, address = [], f"{ATTEMPTS}?limit=10&ordering=-id"
    while address:
        with django_assert_max_num_queries(4):
            page = admin.get(address).json()
        seen += [attempt["id"] for attempt in page["results"]]
        address = page["next"]

    assert seen == sorted(Attempt.objects.values_list("pk", flat=True), reverse=True)


def test_a_limited_viewer_sees_only_its_own_jobs_and_their_output(send, cluster):
    send(cluster, lost_gpu() | {"more.txt": sacct(OTHER_JOB), "slurm-7.out": "loading\n"})
    viewer = with_token("viewer", slurm_accounts=["vision"])

    def opened(part):
        return [s.path for s in Stream.objects.all() if viewer.get(f"/api/v1/logs/{s.pk}/{part}").status_code == 200]

    assert jobs(viewer) == ["7"]
    assert viewer.get(f"{ATTEMPTS}{Attempt.objects.get(job='4242').pk}/diagnoses/").status_code == 404
    assert opened("") == opened("lines/") == opened("content/") == ["slurm-7.out"]


def test_a_secret_that_a_job_printed_is_in_no_answer(send, cluster, admin):
    secret = "hf_" + "a1B2" * 9
    send(cluster, {"slurm-7.out": traceback(f"ValueError: {secret} was refused")})
    log = f"/api/v1/logs/{Stream.objects.get().pk}"

    for address in (ATTEMPTS, f"{log}/lines/", f"{log}/content/"):
        text = (
            admin.get(address, headers={"Accept": "application/octet-stream"} if "content" in address else {})
            .getvalue()
            .decode()
        )
        assert ("[masked] was refused" in text, secret in text) == (True, False)


def test_what_was_set_aside_in_a_node_log_is_hidden_from_a_limited_viewer(send, cluster, admin):
    other = "2026-03-02T10:10:00+00:00 gpu-02 kernel: Out of memory: Killed process 9 (unreleased) total-vm:9kB\n"
    send(cluster, lost_gpu() | {"syslog/gpu-02/messages": other})
    limited, one = with_token("viewer", slurm_accounts=["speech"]), f"{ATTEMPTS}{Attempt.objects.get().pk}/"

    for address in (ATTEMPTS, one, f"{one}diagnoses/"):
        assert "unreleased" in admin.get(address).text
        assert ("unreleased" in (text := limited.get(address).text), "fallen off the bus" in text) == (False, True)
    assert "unreleased" not in limited.get(f"{one}timeline/").text


def test_a_runner_up_from_a_node_log_is_hidden_from_a_limited_viewer_too(send, cluster, admin):
    stall = "2026-03-02T11:49:05+00:00 gpu-01 kernel: nfs: server filer2 not responding, still trying\n"
    send(cluster, lost_gpu() | {"syslog/gpu-01/messages": stall})
    limited = with_token("viewer", slurm_accounts=["speech"])

    whole, narrowed = (client.get(ATTEMPTS).json()["results"][0]["diagnosis"] for client in (admin, limited))

    assert [one["sub_domain"] for one in whole["candidates"]] == ["hardware", "storage"]
    assert narrowed["candidates"] == whole["candidates"][:1]


def test_the_attempts_of_a_window_come_latest_first(send, cluster, admin):
    for day in (3, 1, 4, 2):
        send(cluster, job(day, day * DAY))

    first = admin.get(f"{ATTEMPTS}?from=2026-03-03T00:00Z&to=2026-03-06T00:00Z&limit=2").json()
    second = admin.get(first["next"]).json()

    assert [attempt["job"] for page in (first, second) for attempt in page["results"]] == ["3", "2", "1"]
