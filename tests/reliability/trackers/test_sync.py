import json
import re

import pytest
from django.core.exceptions import ValidationError
from markdown_it import MarkdownIt

from ingest.models import Cluster
from reliability.alerts.targets import silence
from reliability.models import Change, Incident, Ticket, Tracker
from reliability.review.incident_edits import edit, merge, resolve, split
from reliability.review.notes import add_note
from reliability.review.overrides import OverrideInput, override_incident
from reliability.review.undo import undo
from reliability.tickets import sync as syncing
from reliability.tickets.requests import drop_ticket, request_ticket, retry_ticket
from reliability.trackers.configuration import save_tracker
from tests.reliability.scenes import DAY, incident_of, job, killed, xid
from tests.reliability.trackers.stand_ins import KINDS, LOSE, STAND_INS, TOKEN

pytestmark = pytest.mark.processes  # each test starts a server


def in_trackers(*kinds):
    return pytest.mark.parametrize("remote", kinds, indirect=True)


in_each_tracker = in_trackers(*KINDS)


@pytest.fixture
def incident(clock, cluster, send):
    send(cluster, killed(1, 120) | killed(2, 100, "gpu-02"))
    return incident_of(1)


@pytest.fixture
def asked(incident, remote, rita):
    return request_ticket(rita, incident)[0]


def now(row):
    return type(row).objects.get(pk=row.pk)


@in_each_tracker
def test_a_ticket_is_created_once_follows_the_verdict_and_closes_and_reopens_both_ways(remote, asked, rita, sync):
    assert request_ticket(rita, incident_of(1)) == (asked, False)
    sync(0, 1)
    (issue,) = remote.issues
    assert (issue.title, "fallen off the bus" in str(issue.body)) == (f"alpha: {incident_of(1).title}", True)
    assert (incident_of(1).ticket.startswith(remote.url), issue.comments) == (True, [])

    override_incident(rita, incident_of(1), OverrideInput("hardware", "Loose riser"), "Seen on the bench")
    sync(0, 1)
    assert ["Loose riser" in str(comment) for comment in issue.comments] == [True]

    written = len(remote.writes)
    for closed, status in ((True, "resolved"), (False, "open")):
        issue.set_closed(closed)
        sync(1, 1)
        assert (incident_of(1).status, len(remote.writes)) == (status, written)

    resolve(rita, incident_of(1), "reseated")
    sync(0, 1)
    assert (issue.closed, "Fix: Reseated" in str(issue.comments[-1])) == (True, True)
    assert issue.reason == {"github": "completed", "gitlab": ""}.get(remote.kind, "Fixed")
    edit(rita, incident_of(1), {"status": "acknowledged"})
    sync(0, 1, 90)
    assert (issue.closed, incident_of(1).status, len(issue.comments), now(asked).error) == (
        False,
        "acknowledged",
        3,
        "",
    )


@in_each_tracker
def test_lost_answers_are_found_again_past_other_pages_and_a_lagging_index(remote, asked, rita, sync):
    remote.add("Older")
    remote.faults, remote.lagging, remote.page_size = [LOSE], True, 2
    sync()
    assert (now(asked).status, "Its answer was lost" in now(asked).error) == ("waiting", True)
    remote.lagging = False
    for _ in range(5):
        remote.add("Newer, and indexed first")
    sync(60)
    assert (len(remote.issues), now(asked).key[-1], now(asked).error) == (7, "2", "")

    remote.faults, comments = [LOSE], remote.issues[1].comments
    comments += ["Earlier"] * 3
    override_incident(rita, incident_of(1), OverrideInput("hardware", "Loose riser"), "Seen")
    sync()
    comments += ["Later"] * 3
    sync(60)
    assert (len(comments), now(asked).comments, now(asked).error) == (7, [], "")


@in_trackers("jira_cloud")
def test_a_ticket_is_found_after_the_worker_dies_though_nothing_new_is_indexed(remote, asked, sync, monkeypatch):
    remote.lagging = True
    for number in range(30):
        remote.add("Not indexed either").deleted = number > 20
    with monkeypatch.context() as patch:
        patch.setattr(syncing, "_record_creation", lambda *_: exit())
        with pytest.raises(SystemExit):
            syncing.sync_tickets(asked.cluster_id)

    sync(60)

    assert (len(remote.issues), now(asked).key) == (31, "OPS-31")


@in_trackers("jira_data_center", "github")
def test_a_request_that_may_be_on_its_way_is_sent_again_only_after_a_wait_even_if_retried(remote, asked, rita, sync):
    remote.faults = [(504, None)]
    sync(0, 1)
    retry_ticket(asked)
    sync()
    assert (len(remote.writes), "may have arrived" in now(asked).error) == (1, True)
    with pytest.raises(ValidationError, match="may exist"):
        drop_ticket(rita, asked)

    sync(5)

    assert (len(remote.issues), now(asked).status) == (1, "created")


@in_trackers("jira_cloud")
def test_an_expired_token_and_giving_up_do_not_hide_a_ticket_that_arrived(remote, asked, rita, sync):
    remote.faults = [LOSE]
    sync()
    remote.token = "another"
    sync(10)
    assert (now(asked).status, "Check the token" in now(asked).error) == ("failed", True)

    drop_ticket(rita, asked)
    remote.token = TOKEN
    again, _ = request_ticket(rita, incident_of(1))
    sync()

    assert (len(remote.issues), now(again).key) == (1, "OPS-1")


@in_trackers("github")
@pytest.mark.parametrize(
    ("status", "message", "headers"),
    [
        (429, "Slow down", {"Retry-After": "60"}),
        (429, "Slow down", {"Retry-After": "Mon, 02 Mar 2026 02:11:00 GMT"}),
        (403, "No more", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1772417460"}),
        (403, "You have exceeded a secondary rate limit", {}),
    ],
)
def test_a_rate_limit_is_waited_out(remote, asked, sync, status, message, headers):
    remote.faults = [(status, {"message": message}, headers)]
    sync()
    made = len(remote.requests)
    retry_ticket(asked)
    sync(0.9)
    assert len(remote.requests) == made

    sync(0.2)

    assert len(remote.issues) == 1


@in_trackers("jira_data_center")
def test_a_refusal_is_shown_with_its_cause_and_mended_settings_retry_it(remote, asked, rita, sync):
    remote.required = ["components"]
    sync(0, 90)
    assert (now(asked).error, len(remote.writes)) == ("It answered 400: components: It is required.", 1)

    remote.tracker.extra_fields = {"components": [{"name": "GPU"}]}
    save_tracker(rita, remote.tracker)
    remote.can_close = False
    sync()
    override_incident(rita, incident_of(1), OverrideInput("hardware", "Loose riser"), "Seen")
    resolve(rita, incident_of(1), "reset")
    sync(0, 90)
    assert ("no step that would close" in now(asked).error, len(remote.issues[0].comments)) == (True, 1)

    remote.issues[0].set_closed(True)
    sync(1)
    assert (now(asked).error, now(asked).closed, incident_of(1).status) == ("", True, "resolved")


@in_trackers("github")
def test_a_merge_leaves_one_open_ticket_and_undoing_it_brings_the_other_back(remote, asked, rita, sync):
    request_ticket(rita, incident_of(2))
    sync()
    kept, duplicate = remote.issues

    merge(rita, incident_of(1), [incident_of(2)])
    change = Change.objects.latest("pk")
    sync(0, 1, 1)
    assert (kept.closed, duplicate.reason, incident_of(1).status) == (False, "not_planned", "open")
    assert ["duplicate of" in comment for comment in duplicate.comments] == [True]

    undo(rita, change)
    sync(0, 1)
    assert (kept.closed, duplicate.closed, len(remote.issues)) == (False, False, 2)
    duplicate.set_closed(True)
    sync(1)
    assert (incident_of(1).status, incident_of(2).status) == ("open", "resolved")


def test_incidents_that_merge_while_their_tickets_are_on_the_way_get_one(remote, incident, rita, sync):
    other = incident_of(2)
    request_ticket(rita, other)
    remote.faults = [LOSE]
    sync()
    request_ticket(rita, incident)

    merge(rita, incident, [other])
    sync(0, 10, 1)

    assert (len(remote.issues), request_ticket(rita, incident)[1], now(incident).ticket[-2:]) == (1, False, "/1")
    remote.issues[0].set_closed(True)
    sync(1)
    assert now(incident).status == "resolved"
    split(rita, incident, merged_id=other.pk)
    assert request_ticket(rita, now(other))[1] is False


def test_a_ticket_goes_with_its_incident_when_regrouping_joins_it_to_another(remote, cluster, send, rita, sync):
    send(cluster, job(1, 120, "gpu-[01-02]") | xid("gpu-09", 10))
    request_ticket(rita, incident_of(1))
    sync()

    send(cluster, xid("gpu-01", 119))
    sync(0, 1)

    assert request_ticket(rita, incident_of(1))[1] is False
    assert [["verdict has changed" in comment for comment in issue.comments] for issue in remote.issues] == [[True]]


def test_an_incident_that_a_person_has_linked_gets_no_ticket(remote, asked, rita, sync):
    edit(rita, incident_of(1), {"ticket": "https://example.org/OPS-1"})
    sync()

    with pytest.raises(ValidationError, match="linked to a ticket already"):
        request_ticket(rita, incident_of(1))
    assert remote.writes == []


def test_a_ticket_that_is_moved_or_deleted_resolves_nothing_and_is_not_created_again(remote, asked, sync):
    sync()
    remote.issues[0].set_closed(True, "moved")
    sync(1)
    assert "moved to another project" in now(asked).error

    remote.issues[0].deleted = True
    sync(61)

    assert ("404" in now(asked).error, incident_of(1).status, len(remote.issues)) == (True, "open", 1)


def test_another_projects_issue_of_the_same_number_is_left_alone(remote, asked, rita, sync):
    sync()
    with STAND_INS["gitlab"]() as other:
        other.add("Somebody else's")
        Tracker.objects.update(url=other.url)
        resolve(rita, incident_of(1), "reset")
        sync(1)

    assert (other.writes, "now name another project" in now(asked).error) == ([], True)


def test_the_rule_is_opted_into_capped_and_leaves_the_past_alone(remote, incident, cluster, send, rita, sync):
    sync(1)
    remote.tracker.automatic, remote.tracker.max_per_day = True, 2
    save_tracker(rita, remote.tracker)
    history = killed(3, -30 * DAY, "gpu-03") | killed(4, -DAY, "gpu-04")
    send(cluster, history | job(5, 130, "gpu-05", error="KeyError: 'x'") | xid("gpu-06", 130))
    silence(rita, cluster, 0.01, "Maintenance", "gpu-06")
    sync(1, 1)
    assert remote.issues == []

    send(cluster, xid("gpu-07", 132))
    sync(1, 1)
    assert [issue.title[-6:] for issue in remote.issues] == ["gpu-07"]
    drop_ticket(rita, Ticket.objects.get())
    Incident.objects.update(ticket="")
    send(cluster, killed(8, 100, "gpu-08") | killed(9, 134, "gpu-09"))
    sync(1, 1)
    assert (len(remote.issues), remote.issues[1].title.endswith("gpu-07")) == (2, False)


def test_the_rule_covers_just_the_sub_domains_that_are_ticked(remote, cluster, send, sync):
    Tracker.objects.update(automatic=True, sub_domains=["application"])
    send(cluster, killed(1, 120) | job(5, 130, "gpu-05", error="KeyError: 'x'"))

    sync(1)

    assert [ticket.incident for ticket in Ticket.objects.all()] == [incident_of(5)]


def test_a_tracker_for_all_clusters_takes_nothing_from_a_simulated_one(remote, incident, rita):
    Cluster.objects.update(simulated=True)

    with pytest.raises(ValidationError, match="No tracker takes"):
        request_ticket(rita, incident_of(1))


@in_each_tracker
def test_log_text_stays_text_and_a_huge_incident_fits(remote, asked, rita, sync):
    hostile = "/close @all #1 !2 ~bug %v1 GH-3 [~admin] password=hunter2hunter2"
    for _ in range(12):
        add_note(rita, incident_of(1), f"`\n```\n/assign @all\n{{noformat}}\n{'🔥' * 4000}")
    Incident.objects.update(title=f"{hostile}\n{'🔥' * 300}", summary=hostile)
    sync()
    Incident.objects.update(cause=hostile)
    sync(1)

    (issue,) = remote.issues
    assert (len(issue.comments), "hunter2" in json.dumps(remote.writes)) == (1, False)
    for text in (issue.body, *issue.comments):
        if remote.kind == "jira_cloud":
            assert "/close @all #1" in json.dumps(text)
            assert not re.search(r'"type": "(mention|inlineCard)"|"text": ""', json.dumps(text))
        elif remote.kind == "jira_data_center":
            assert "[~" not in "".join(text.split("{noformat}")[::2])
        else:
            prose = re.sub("<pre>.*?</pre>", "", MarkdownIt().render(text), flags=re.DOTALL) + issue.title
            assert "/close @all #1 !2 ~bug %v1 GH-3" in prose.replace("\u200b", "")
            assert re.findall(r"[@#!~%]\w|GH-\d", prose) + re.findall("^/.*", text, re.MULTILINE) == []
