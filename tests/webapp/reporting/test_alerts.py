from datetime import timedelta

import pytest

from ingest.collectors.messages import FeedStatus
from ingest.feeds.health import record_contact
from ingest.models import Cluster
from reliability.alerts.deliveries import RETRY_DELAYS
from reliability.alerts.targets import silence
from reliability.models import Alert, Incident, Message
from reliability.review.incident_edits import edit, merge
from tests.ingest.feeds.test_running_jobs import START, Job
from tests.ingest.sending import run_periodic_tasks
from tests.reliability.scenes import DAY, IMPORT_ERROR, at, incident_of, job, killed, outage, xid
from webapp.notifications.chat_text import chat_safe


def titles(webhook):
    return [one["title"] for one in webhook.got]


@pytest.fixture
def happen(clock, cluster, send):
    """The files arrive at this minute, and another passes."""

    def happen(minute, files):
        clock.now = at(minute)
        send(cluster, files)
        clock.wait(minutes=1)

    return happen


def test_an_incident_reaches_mail_and_a_webhook_once(happen, clock, target, mail, webhook, settings):
    settings.BASE_URL = "http://firstfault.example"
    target(mail), target(webhook)

    happen(121, killed(1, 120) | job(2, 120, "gpu-02", error=IMPORT_ERROR))
    happen(125, job(3, 120))

    [letter], [call], pk = mail.got, webhook.got, incident_of(1).pk
    assert letter["Subject"] == call["title"]
    assert call["title"].startswith(f"[alpha] Incident {pk}: Xid 79")
    for text in (letter.get_body().get_content(), call["message"]):
        assert "What to do: Drain gpu-01" in text
        assert f"http://firstfault.example/incidents/{pk}/" in text


def test_history_raises_no_alert(happen, clock, target, webhook, cluster):
    target(webhook)

    happen(1, killed(1, -120))  # before the target was there
    happen(3 * DAY, killed(2, DAY, "gpu-02"))
    outage(cluster, "gpu-03", DAY)
    clock.wait(minutes=1)

    assert (Incident.objects.failures().count(), webhook.got) == (3, [])


def test_history_that_arrives_resolved_sends_nothing(happen, target, webhook):
    target(webhook)
    repair = f"node,start,end,reason\ngpu-01,{at(125).isoformat()},{at(200).isoformat()},Xid 79\n"

    happen(20 * DAY, killed(1, 120) | {"outages.csv": repair})
    assert (incident_of(1).auto_resolution, Alert.objects.count(), webhook.got) == ("repaired", 0, [])

    happen(20 * DAY + 61, killed(2, 20 * DAY + 60))
    assert [alert.incident for alert in Alert.objects.all()] == [incident_of(2)]


def test_the_simulated_cluster_alerts_only_a_target_that_names_it(happen, target, webhook, mail, cluster):
    Cluster.objects.update(simulated=True)
    target(webhook), target(mail, cluster=cluster)

    happen(121, killed(1, 120))

    assert (len(webhook.got), len(mail.got)) == (0, 1)


def test_alerts_are_routed_by_cluster_sub_domain_and_size(happen, target, webhook):
    target(webhook, cluster=Cluster.objects.create(name="beta"))
    target(webhook, sub_domains=["network"])
    target(webhook, ["incident"], min_gpus=17)
    target(webhook, ["feed", "report"])
    large, nodes = target(webhook, ["incident"], min_gpus=16, sub_domains=["hardware"]), target(webhook, min_gpus=17)

    happen(121, killed(1, 120) | job(2, 120))

    told = {one.target: one.title for one in Message.objects.all()}
    assert (told.keys(), told[nodes].startswith("[alpha] Action needed on gpu-01.")) == ({large, nodes}, True)


def test_a_storm_is_folded_and_nothing_in_it_is_lost(happen, clock, target, webhook):
    target(webhook)
    happen(300, {name: text for n in range(10) for name, text in xid(f"gpu-{n}", 20 * n).items()})
    assert titles(webhook) == ["[alpha] 10 new incidents"]
    assert "And 2 more." in webhook.got[0]["message"]

    happen(302, xid("gpu-20", 210) | xid("gpu-21", 230))
    happen(304, xid("gpu-22", 250))
    assert len(webhook.got) == 3

    clock.wait(minutes=10)
    assert (len(webhook.got), "gpu-22" in titles(webhook)[-1]) == (4, True)


def test_a_silence_covers_only_its_nodes_and_its_time(happen, target, webhook, cluster, rita):
    happen(1, job(9, 1, "gpu-[01-03]", state="COMPLETED"))
    target(webhook)
    silence(rita, cluster, 3, "New trays", "gpu-[01-02]")

    happen(121, xid("gpu-01", 60) | xid("gpu-03", 100))
    happen(201, xid("gpu-02", 200))

    assert [title[-6:] for title in titles(webhook)] == ["gpu-03", "gpu-02"]


def test_a_failed_delivery_is_tried_again_and_its_error_holds_no_secret(happen, clock, target, webhook, caplog):
    caplog.set_level("DEBUG")
    target(webhook)
    webhook.status = 503
    happen(121, killed(1, 120))
    clock.next_try()
    failing = Message.objects.get()
    assert (failing.status, failing.tries, "503" in failing.error) == ("waiting", 2, True)
    assert failing.target.last_error == failing.error

    webhook.status = 200
    clock.next_try()

    assert (Message.objects.get().status, len(webhook.got)) == ("sent", 1)
    assert Message.objects.get().target.last_error == ""
    assert "s3cretpath" not in failing.error + caplog.text


def test_a_delivery_is_given_up_in_the_end(happen, clock, target, webhook):
    target(webhook)
    webhook.status = 404
    happen(121, xid("gpu-01", 120))

    for _ in RETRY_DELAYS:
        clock.next_try()

    assert list(Message.objects.values_list("status", "tries")) == [("failed", 7)]


def test_a_stalled_job_that_goes_on_retracts_its_alert(clock, wire, target, webhook):
    clock.now = START
    target(webhook)
    stalling = Job(wire, timed=True)
    stalling.trains(10)
    stalling.is_seen(after=700)
    clock.wait(minutes=15)
    pk = Incident.objects.get().pk

    stalling.trains(1)
    clock.wait(minutes=1)
    clock.wait(minutes=1)

    said = [title.partition(":")[0] for title in titles(webhook)]
    assert said == [f"[alpha] Provisional incident {pk}", f"[alpha] Retracted, incident {pk}"]
    assert webhook.got[1]["message"] == "The job is making progress again."


def test_a_job_that_stalls_again_while_its_retraction_waits_is_not_told_of_twice(
    clock, wire, target, webhook, monkeypatch
):
    monkeypatch.setattr("reliability.alerts.deliveries.MAX_MESSAGES", 1)
    clock.now = START
    target(webhook)
    stalling = Job(wire, timed=True)
    stalling.trains(10)
    stalling.is_seen(after=700)
    clock.wait(minutes=15)
    stalling.trains(1)
    clock.wait(minutes=1)

    stalling.is_seen(after=5000)
    clock.wait(minutes=90)
    assert (Incident.objects.live().count(), len(webhook.got)) == (1, 1)

    stalling.trains(1)
    clock.wait(minutes=1)
    assert [title.startswith("[alpha] Retracted") for title in titles(webhook)] == [False, True]


def test_a_merge_raises_no_second_alert_and_a_dismissal_retracts_once(happen, clock, target, webhook, rita):
    target(webhook)
    happen(121, xid("gpu-01", 60) | xid("gpu-02", 100))
    first, second = Incident.objects.order_by("pk")

    merge(rita, first, [second], "One fault")
    clock.wait(minutes=20)
    assert len(webhook.got) == 2

    edit(rita, Incident.objects.live().get(), {"dismissed": True}, reason="A drill")
    clock.wait(minutes=1)
    assert [one["message"] for one in webhook.got[2:]] == ["A reviewer has dismissed this incident as a false alarm."]


def test_a_quiet_feed_is_told_of_once_but_not_after_the_servers_own_downtime(clock, target, webhook, cluster):
    def contact():
        record_contact(cluster.pk, "login-1", FeedStatus(kind="slurm", host="login-1", next_contact_seconds=60))

    target(webhook)
    contact()
    clock.wait(hours=5)
    contact()
    clock.wait(minutes=1)
    assert webhook.got == []

    for _ in range(4):
        clock.wait(minutes=5)
    contact()
    clock.reach(clock.now + timedelta(seconds=15))

    assert titles(webhook) == ["[alpha] The feed login-1 has gone quiet", "[alpha] The feed login-1 is back"]
    assert "On login-1, check that the Slurm collector" in webhook.got[0]["message"]


def test_an_alert_about_many_quiet_feeds_says_what_to_check_for_each(clock, target, webhook, cluster):
    target(webhook)
    for node in "abcd":
        record_contact(cluster.pk, node, FeedStatus(kind="node", host=f"gpu-{node}", next_contact_seconds=60))

    for _ in range(3):
        clock.wait(minutes=5)

    [message] = webhook.got
    assert all(f"Check that gpu-{node} is up" in message["message"] for node in "abcd")


def test_old_alerts_are_forgotten_and_not_raised_again(happen, clock, target, webhook, cluster):
    def contact():
        record_contact(cluster.pk, "login-1", FeedStatus(kind="slurm", host="login-1", next_contact_seconds=60))

    def tidy_after(days):
        clock.wait(days=days)
        run_periodic_tasks(3600)
        clock.wait(minutes=1)
        return sorted(Alert.objects.values_list("kind", flat=True)), Message.objects.count()

    target(webhook)
    happen(121, killed(1, 120))
    contact()
    for _ in range(3):
        clock.wait(minutes=5)
    Alert.objects.update(created_at=clock.now)  # its default is the real clock

    assert tidy_after(89) == (["feed", "incident"], 2)
    assert tidy_after(2) == (["feed"], 1)
    contact()
    clock.reach(clock.now + timedelta(seconds=15))
    assert titles(webhook)[1:] == ["[alpha] The feed login-1 has gone quiet", "[alpha] The feed login-1 is back"]


def test_text_from_a_log_mentions_nobody_and_links_to_nothing(clock, target, webhook, cluster):
    target(webhook)
    clock.now = at(61)
    reason = "<!channel> @here <at>bo</at> [a](https://evil.example) evil.example/b password=hunter2hunter2"
    outage(cluster, "gpu-01", 60, reason=reason)
    clock.wait(minutes=1)

    [call] = webhook.got
    text = call["title"] + call["message"]
    assert "evil[.]example" in text
    assert [found for found in ("<", "@", "://", "](", "evil.example", "hunter2") if found in text] == []


def test_a_command_in_an_alert_can_still_be_copied():
    command = 'scontrol update NodeName=gpu-[01-02] State=DRAIN Reason="Xid 79" at 10.0.0.1. Then go on.'

    assert chat_safe(command) == command


def test_an_alert_names_jobs_and_owners_and_a_narrowed_target_hears_only_of_its_own(happen, target, webhook, mail):
    target(webhook), target(mail, accounts=["vision"], users=["bo", "cy"])

    happen(121, killed(1, 120) | job(2, 120, user="bo", account="vision", name="@all") | killed(3, 120, "gpu-07"))

    assert "Jobs: 1 (train) of ann, 2 ([at]all) of bo." in "".join(one["message"] for one in webhook.got)
    [letter] = mail.got
    assert "Job: 2 ([at]all) of bo." in letter.get_body(["plain"]).get_content()
