import pytest

from ingest.outbox.inline import run_due_tasks
from reliability.models import AuditEntry, ReviewedError, UnexplainedLine
from reliability.review.overrides import confirm, withdraw
from reliability.rules.proposals import note_reviewed_errors, proposals
from tests.reliability.rules.leases import SECRET, lease_jobs, overridden
from tests.reliability.scenes import DAY, attempt, job
from tests.webapp.people import person, with_token

ADDRESS = "/api/v1/rule-proposals/"
SRUN = "srun: error: gpu-01: task 0: Exited with exit code 1\n"


@pytest.fixture
def admin(send, cluster):
    send(cluster, lease_jobs())
    return with_token("admin")


def test_three_like_overrides_propose_a_rule_that_can_be_saved_as_it_is(admin):
    overridden(1, 2)
    assert admin.get(ADDRESS).json()["results"] == []

    overridden(3)
    answer = admin.get(ADDRESS)
    (proposal,) = answer.json()["results"]
    assert (proposal["sub_domain"], proposal["jobs"], SECRET in answer.text) == ("storage", 3, False)

    body = {name: proposal[name] for name in ("name", "toml")}
    assert (admin.post("/api/v1/site-rules/", body, "application/json").status_code, proposals()) == (201, [])
    run_due_tasks()
    assert (attempt(4).verdict.sub_domain, attempt(4).verdict.overridden, proposals()) == ("storage", False, [])


def test_reviews_that_disagree_propose_nothing_and_withdrawn_ones_do_not_count(admin):
    rita = person("reviewer")
    first, *_ = overridden(1, 2, 3)
    (other,) = overridden(4, to="network")
    assert proposals() == []

    withdraw(rita, other)
    assert len(proposals()) == 1

    confirmation = confirm(rita, attempt(4))
    run_due_tasks()
    assert proposals() == []

    withdraw(rita, confirmation)
    withdraw(rita, first)
    assert proposals() == []


def test_a_declined_proposal_stays_declined_until_it_is_reopened(admin):
    overridden(1, 2, 3)
    address = f"{ADDRESS}{proposals()[0].key}/decline/"

    assert admin.post(address).status_code == 204
    overridden(4)
    assert [(one.jobs, "a-admin" in one.declined_by) for one in proposals()] == [(4, True)]
    assert (admin.delete(address).status_code, proposals()[0].declined_by) == (204, "")
    assert AuditEntry.objects.filter(action__in=["rule.declined", "rule.reopened"]).count() == 2
    assert admin.post(f"{ADDRESS}0123/decline/").status_code == 404


def test_overrides_from_before_an_upgrade_count_too(admin, cluster):
    overridden(1, 2, 3)
    ReviewedError.objects.all().delete()

    note_reviewed_errors(cluster.pk)

    assert len(proposals()) == 1


def test_the_error_is_what_the_job_said_last_and_never_the_schedulers_notice_of_its_exit(send, cluster):
    for number in range(1, 7):
        said = f"reading shards\nvault {number} is sealed\n" if number <= 3 else ""
        send(cluster, job(number, number * DAY) | {f"slurm-{number}.out": said + SRUN})
    overridden(*range(1, 7))

    assert [proposal.draft.pattern for proposal in proposals()] == [r"vault [\d.eE+-]+ is sealed"]


def test_a_rule_is_drafted_from_a_line_an_unexplained_error_or_an_override(admin):
    def draft(**body):
        return admin.post("/api/v1/site-rules/draft/", body, "application/json")

    error, (override,) = UnexplainedLine.objects.get(attempt__job="4"), overridden(1)
    place = {"log": error.stream_id, "line": error.line}

    drafts = [
        draft(**place),
        draft(**place, alike=True, title="Lease lost", sub_domain="network"),
        draft(override=override.pk),
    ]

    assert {one.json()["pattern"] for one in drafts} == {
        r"RuntimeError: shardcache: lease [\d.eE+-]+ was revoked by \S+ \(token=.+\)"
    }
    assert [(one.json()["sub_domain"], SECRET in one.text) for one in drafts] == [
        ("", False),
        ("network", False),
        ("storage", False),
    ]
    assert 'id = "site.lease_lost"' in drafts[1].json()["toml"]
    records = attempt(1).cluster.streams.get(path="sacct-1.txt").pk
    wrong = [
        {},
        {"log": error.stream_id},
        place | {"line": 999},
        {"log": records, "line": 1},
        {"override": 999},
        {"proposal": "a"},
    ]
    assert [draft(**body).status_code for body in wrong] == [400] * 6
