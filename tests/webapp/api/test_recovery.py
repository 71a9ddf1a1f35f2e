"""What a job's own token can read and record."""

import pytest

from ingest.models import Attempt, JobProgress
from reliability.drains.exclusions import excluded_nodes
from reliability.models import AuditEntry
from reliability.owners.advice import advice_on_attempt
from reliability.review.overrides import OverrideInput, override
from tests.reliability.figures.training import log, record, worked_example
from tests.reliability.scenes import DAY, at, job, killed, xid
from tests.webapp.people import bearing, person, signed_in, with_token
from webapp.accounts.models import Token
from webapp.accounts.tokens import issue_probe_token

ADDRESS = "/api/v1/recovery/"


def key(minute):
    return {"began": at(minute).timestamp() + 20, "scheduled": at(minute).timestamp()}


@pytest.fixture
def client(cluster):
    """Job 1's, issued at midnight."""
    client = bearing(issue_probe_token(cluster, "1"))
    Token.objects.update(created_at=at(0))
    return client


def status(client, minute=0):
    return client.get(ADDRESS, key(minute)).json()


def report(client, kind, minute=0, **fields):
    step = {"attempt": key(minute), "kind": kind, "time": at(minute + 1).timestamp(), **fields}
    return client.post(ADDRESS, step, content_type="application/json").status_code


def test_the_verdict_comes_when_the_commands_end_has_been_read_and_is_not_the_next_attempts(cluster, send, client):
    output = log(10, 30, saves=[20])
    send(cluster, record(1, 0, None, "RUNNING") | {"slurm-1.out": output} | xid("gpu-02", 45.5))
    assert status(client)["advice"] is None

    send(cluster, {"slurm-1.out": f"{output}{at(46):%FT%T}Z firstfault run: The command failed with exit status 1.\n"})

    recovery = {"retry": True, "exclude": ["gpu-02"], "resume_from": {"step": 20, "path": None}}
    assert status(client)["advice"]["recovery"] == recovery
    assert status(client, 50)["advice"] is None


def test_a_stall_is_told_only_to_the_attempt_in_which_it_began(cluster, send, client):
    send(cluster, record(1, 60, None, "RUNNING") | {"slurm-1.out": log(61, 5)})
    Attempt.objects.update(sub_domain="unattributed")
    progress = JobProgress(job_id=Attempt.objects.get().parent_job_id, as_of=at(80), check_at=at(90))

    told = []
    for progress.silent_since in (at(50), at(70)):
        progress.save()
        told.append(status(client, 60)["stalled_seconds"])

    assert told == [0, 600]


def test_a_reviewers_verdict_counts(cluster, send, client):
    send(cluster, job(1, 60, error="KeyError: 'x'"))
    override(person("reviewer"), Attempt.objects.get(), OverrideInput("hardware", nodes=["gpu-01"]), "Bad memory")

    advice = status(client)["advice"]

    assert (advice["recovery"]["retry"], advice["recovery"]["exclude"]) == (True, ["gpu-01"])


def test_a_token_reads_no_other_job_even_one_that_is_later_given_its_id(cluster, send, client):
    send(cluster, job(1, 60) | killed(2, 180, user="bob"))
    send(cluster, killed(1, 200 * DAY + 60, user="bob"))

    assert status(client)["advice"]["sub_domain"] == "unattributed"
    assert [status(client, minute)["advice"] for minute in (120, 200 * DAY)] == [None, None]
    assert report(client, "stopped", 200 * DAY) == 409


def test_steps_are_audited_once_shown_on_the_runs_page_and_exclude_no_node(cluster, send, client):
    assert report(client, "requeued") == 409
    send(cluster, worked_example())
    reason = "<script>password=hunter2hunter2"

    for _ in range(2):
        assert report(client, "requeued", exclude=["gpu-02"], reason=reason) == 204
    assert report(client, "resumed", 220, resume_from={"step": 120, "path": "/c"}) == 204

    run = Attempt.objects.get(number=1).pk
    attempts = with_token("viewer").get(f"/api/v1/runs/{run}/").json()["attempts"]
    assert [[step["summary"] for step in one["restart_steps"]] for one in attempts] == [
        ["Requeued job 1 without gpu-02."],
        ["Started job 1 again, and pointed it to the checkpoint of step 120 in /c."],
    ]
    page = signed_in("viewer").get(f"/runs/{run}/").text
    assert ("Requeued job 1 without" in page, "&lt;script&gt;" in page, "hunter2" in page) == (True, True, False)
    assert set(AuditEntry.objects.filter(action__startswith="restart.").values_list("actor", flat=True)) == {"Job 1"}
    assert excluded_nodes(cluster) == []


def test_the_owner_is_told_why_the_job_gave_up(cluster, send, client):
    send(cluster, killed(1, 60))

    report(client, "stopped", reason="Too few working nodes remain.\nA GPU fell off the bus.")

    advice = advice_on_attempt(Attempt.objects.get(), Attempt.objects.all())
    assert "It was not restarted. Too few working nodes remain." in advice.steps


@pytest.mark.parametrize("query", [{}, {"began": "nan"}, {"began": 1e30}, {"began": 1, "job": 2}])
def test_a_bad_question_is_refused(cluster, send, client, query):
    assert client.get(ADDRESS, query).status_code == 400


def test_the_exclusions_come_as_a_patch_for_a_kubernetes_job(cluster, send):
    viewer, address = with_token("viewer"), "/api/v1/clusters/alpha/exclusions/?format=kubernetes"
    assert viewer.get(address).json() == {"spec": {"template": {"spec": {"affinity": {}}}}}
    send(cluster, killed(1, 60))

    assert '"operator":"NotIn","values":["gpu-01"]' in viewer.get(address).text
    assert '"values":["gpu-01","gpu-01.ec2.internal"]' in viewer.get(f"{address}&domain=ec2.internal").text
