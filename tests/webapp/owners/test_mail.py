"""Mail to jobs' owners, from the evidence to a real SMTP server."""

import re
import time
from datetime import timedelta

import pytest
from django.test import Client

from ingest.models import Cluster
from reliability.models import AlertTarget, AuditEntry, Message, OwnerAddress, OwnerNotice
from reliability.retention import delete_expired_rows
from reliability.review.overrides import OverrideInput, override
from tests.ingest.feeds.test_running_jobs import START, Job
from tests.reliability.figures.training import log, record
from tests.reliability.scenes import DAY, IMPORT_ERROR, attempt, job, killed, xid
from tests.webapp.pages.evidence import traceback
from tests.webapp.people import person, signed_in, with_token
from webapp.log_format import without_tokens

pytestmark = [pytest.mark.processes, pytest.mark.usefixtures("target")]

SECRET = "hf_" + "Zq7" * 10
IN_THE_JOB = "Job 1 (train) failed: the problem is in the job"


def link_in(message):
    return re.search(r"http://testserver(/\S+)", message.text)[1]


def test_an_owner_is_told_the_line_once_whatever_comes_again(alpha, mailbox):
    alpha.gets(120, job(1, 120, error=IMPORT_ERROR) | job(2, 120, state="COMPLETED") | job(3, 120, state="CANCELLED"))
    alpha.gets(130, job(1, 120, error=IMPORT_ERROR) | {"logs/slurm-1.err": "Goodbye.\n"})
    alpha.waits(60)

    [message] = mailbox.got
    assert (mailbox.subjects, message.recipients, message["To"]) == (
        [IN_THE_JOB],
        ["ann@example.org"],
        "ann@example.org",
    )
    assert (message.get_content_type(), message["Auto-Submitted"]) == ("text/plain", "auto-generated")
    assert f"    [rank3]: {IMPORT_ERROR}" in message.text
    assert "You need to fix the environment" in message.text
    assert attempt(1).audit.get().summary == f"Mailed ann: “{IN_THE_JOB}”."


def test_the_link_opens_that_job_alone_with_no_account_for_30_days(alpha, mailbox, monkeypatch):
    alpha.gets(120, job(1, 120, error=IMPORT_ERROR))
    link = link_in(mailbox.got[0])

    page = Client().get(link)
    assert (page.status_code, "flash_attn" in page.text, "job&#x27;s owner" in page.text) == (200, True, False)
    assert OwnerNotice.objects.get().key.hex not in without_tokens(f"Not Found: {link}")
    assert Client().get(link[:-3] + "/").status_code == 404
    later = time.time() + 31 * 86400
    monkeypatch.setattr("django.core.signing.time.time", lambda: later)
    assert Client().get(link).status_code == 404


def test_history_and_failures_from_before_the_opt_in_send_nothing(alpha, mailbox):
    stuck = job(3, 0, state="RUNNING", ran=30 * DAY) | {
        "slurm-3.out": log(-30 * DAY, 20).replace("loss: 2", "loss: nan")
    }
    alpha.gets(1, job(1, -5, error=IMPORT_ERROR) | stuck, then_wait=20)
    alpha.gets(3 * DAY, job(2, DAY, error=IMPORT_ERROR), then_wait=20)

    assert (attempt(3).cause, mailbox.got) == ("loss_not_finite", [])


def test_nothing_is_sent_unless_a_site_opts_in(alpha, mailbox):
    AlertTarget.objects.update(mails_owners=False, events=["feed"])
    alpha.gets(120, job(1, 120, error=IMPORT_ERROR))

    assert (mailbox.got, OwnerNotice.objects.count()) == ([], 0)


def test_two_targets_send_one_message_and_a_narrowed_one_only_to_its_jobs(alpha, mailbox, target):
    AlertTarget.objects.update(accounts=["speech"])
    target.refresh_from_db()
    target.pk, target.name = None, "Owners too"
    target.save()

    alpha.gets(120, job(1, 120, error=IMPORT_ERROR) | job(2, 120, user="bo", account="vision", error=IMPORT_ERROR))

    assert mailbox.subjects == [IN_THE_JOB]


def test_a_whole_array_gets_one_message(alpha, mailbox):
    tasks = job("7_0", 120, error=IMPORT_ERROR) | job("7_1", 120, state="COMPLETED") | job("7_2", 125, state="RUNNING")
    alpha.gets(120, tasks)
    assert mailbox.got == []

    alpha.gets(125, job("7_2", 125, error=IMPORT_ERROR) | killed("7_3", 125, "gpu-09"))
    alpha.gets(300, job("7_4", 300, error="KeyError: 'late'"), then_wait=20)

    [message] = mailbox.got
    assert mailbox.subjects == ["Array 7 (train) has 3 failed tasks: the problem is in the job"]
    assert ("in 7_0, 7_2." in message.text, "in 7_3." in message.text) == (True, True)
    assert "7_4" in Client().get(link_in(message)).text


def test_an_array_that_runs_on_is_not_waited_for(alpha, mailbox):
    alpha.gets(120, job("7_0", 120, error=IMPORT_ERROR) | job("7_1", 125, state="RUNNING"), then_wait=16)

    assert mailbox.subjects == ["Array 7 (train) has 1 failed task: the problem is in the job"]


def test_a_job_that_is_requeued_and_goes_on_gets_one_message_and_another_only_if_it_dies(alpha, mailbox):
    alpha.gets(120, record(1, 60, 120, "REQUEUED") | xid("gpu-01", 119))
    alpha.gets(125, record(1, 124, None, "RUNNING"))
    alpha.gets(200, record(1, 124, 200, "NODE_FAIL"))
    alpha.gets(205, record(1, 204, None, "RUNNING"))
    assert mailbox.subjects == ["Job 1 (pretrain) was interrupted and requeued: the problem is in the cluster"]
    assert "Do not submit it again." in mailbox.got[0].text

    alpha.gets(400, record(1, 204, 400, "FAILED"))
    assert mailbox.subjects[1:] == ["Job 1 (pretrain) failed: the cause is not known"]


def test_late_evidence_and_a_review_each_send_a_correction(alpha, mailbox):
    alpha.gets(120, job(1, 120))
    alpha.gets(150, xid("gpu-01", 119))
    override(person("reviewer"), attempt(1), OverrideInput("application"), "Another team's secret")
    alpha.waits(2)
    alpha.waits(60)

    assert mailbox.subjects == [
        "Job 1 (train) failed: the cause is not known",
        "Correction: Job 1 (train) failed: the problem is in the cluster",
        f"Correction: {IN_THE_JOB}",
    ]
    _, hardware, reviewed = (one.text for one in mailbox.got)
    assert ("Submit it again with --exclude=gpu-01." in hardware, "Drain" in hardware) == (True, False)
    assert "earlier verdict, which was: Hardware" in reviewed
    assert [word for word in ("secret", "Xid (PCI", "--exclude", "Leave out") if word in reviewed] == []


def test_evidence_that_comes_within_a_minute_needs_no_correction(alpha, mailbox):
    alpha.gets(120, job(1, 120), then_wait=0.5)
    alpha.gets(120.5, xid("gpu-01", 119))

    assert mailbox.subjects == ["Job 1 (train) failed: the problem is in the cluster"]


def test_corrections_have_a_cap(alpha, mailbox):
    alpha.gets(120, job(1, 120))
    for sub_domain in ("network", "storage", "application", "hardware"):
        override(person("reviewer"), attempt(1), OverrideInput(sub_domain), "Unsure")
        alpha.waits(2)

    assert (len(mailbox.got), "last correction" in mailbox.got[-1].text) == (4, True)


def test_a_refused_message_is_tried_again_and_arrives_once(alpha, mailbox):
    mailbox.answer = "451 Try again later"
    alpha.gets(120, job(1, 120, error=IMPORT_ERROR))
    assert (Message.objects.get().status, Message.objects.get().tries) == ("waiting", 1)

    mailbox.answer = "250 OK"
    alpha.waits(5)
    alpha.waits(60)
    assert (mailbox.subjects, AuditEntry.objects.filter(action="owners.mailed").count()) == ([IN_THE_JOB], 1)


def test_the_cap_holds_for_each_owner_and_the_last_message_says_so(alpha, mailbox):
    AlertTarget.objects.update(max_per_owner=2)
    alpha.gets(120, job(1, 120) | job(2, 120) | job(3, 120) | job(4, 120, user="bo"))
    alpha.gets(200, job(5, 200))

    assert [one.recipients[0].partition("@")[0] for one in mailbox.got] == ["ann", "ann", "bo", "ann"]
    assert ["reached the cap" in one.text for one in mailbox.got] == [False, True, False, False]
    assert AuditEntry.objects.get(action="owners.not_mailed").reason == "This user has reached the cap of 2 an hour."


def test_a_listed_address_wins_and_an_odd_name_gets_no_mail(alpha, mailbox):
    OwnerAddress.objects.bulk_create(
        [OwnerAddress(user="ann", address="a.lee+gpu@example.com"), OwnerAddress(user="ci")]
    )
    alpha.gets(120, job(1, 120) | job(2, 120, user="ci") | job(3, 120, user="eve@example.net,bo"))

    assert [one.recipients for one in mailbox.got] == [["a.lee+gpu@example.com"]]
    assert Message.objects.filter(status="withheld").count() == 2


def test_secrets_are_masked_and_hostile_text_stays_text(alpha, mailbox):
    name = f"<b>café\x1b[31m {SECRET}"
    alpha.gets(
        120, job(1, 120, name=name) | {"slurm-1.out": traceback(f"KeyError: <script> password=hunter2hunter2 {SECRET}")}
    )

    [message] = mailbox.got
    page = Client().get(link_in(message)).text
    assert ("<b>café" in message["Subject"], "KeyError: <script> password=[masked]" in message.text) == (True, True)
    assert [word for word in (SECRET, "hunter2", "\x1b") if word in message["Subject"] + message.text + page] == []
    assert "<script> " not in page


@pytest.fixture
def training(alpha, wire):
    """A job that has trained for so long that its log will not double again soon."""
    running = Job(wire, timed=True)
    running.trains(400)

    def then_wait(minutes):
        alpha.now = wire.now
        alpha.waits(minutes)

    alpha.now, running.then_wait = START, then_wait
    return running


def test_a_stall_gets_a_message_and_so_does_its_end(training, mailbox):
    training.is_seen(after=700)
    training.then_wait(4)
    assert mailbox.subjects == ["Job 7 has stalled: the cause is not known"]

    training.wire.now += timedelta(minutes=4)
    training.trains(3)
    training.then_wait(2)
    assert mailbox.subjects[1:] == ["Correction: Job 7 is making progress: nothing is wrong"]


def test_a_stall_that_ends_in_a_requeue_gets_no_second_message(training, mailbox):
    training.is_seen(after=700)
    training.then_wait(4)
    training.wire.now += timedelta(minutes=5)
    training.record("REQUEUED", end=training.wire.now)
    training.then_wait(2)
    training.record("RUNNING", start=training.wire.now + timedelta(minutes=2))
    training.wire.now += timedelta(minutes=3)
    training.then_wait(20)

    assert mailbox.subjects == ["Job 7 has stalled: the cause is not known"]


def test_a_nan_loss_is_told_while_the_job_runs_with_the_checkpoint_from_before(training, mailbox):
    training.prints("successfully saved checkpoint from iteration 400 to /ckpt\n")
    training.trains(5)
    training.prints("".join(f"iteration {step}/ 9000 | lm loss: nan |\n" for step in range(406, 411)))
    training.then_wait(2)
    training.wire.now += timedelta(minutes=3)
    training.record("CANCELLED", end=training.wire.now)
    training.then_wait(20)

    [message] = mailbox.got
    assert re.fullmatch("Job 7 is running with a NaN loss: the problem is (probably )?in the job", mailbox.subjects[0])
    assert "Resume from the checkpoint of step 400" in message.text


def test_a_slowdown_gets_one_message(training, mailbox):
    for _ in range(3):
        training.trains(10, seconds_each=20)
        training.then_wait(3)

    assert mailbox.subjects == ["Job 7 has slowed down: the cause is not known"]


def test_the_mail_is_listed_and_is_deleted_with_age_and_with_its_cluster(alpha):
    alpha.gets(120, job(1, 120, error=IMPORT_ERROR))
    [listed] = with_token("viewer").get("/api/v1/messages/?owner=ann").json()["results"]
    assert (listed["status"], listed["advice"]["root"]["text"]) == ("sent", f"[rank3]: {IMPORT_ERROR}")
    assert IN_THE_JOB in signed_in("viewer", slurm_users=["ann"]).get(f"/jobs/{attempt(1).pk}/owner/").text

    alpha.gets(91 * DAY, job(2, 91 * DAY))
    delete_expired_rows(alpha.cluster)
    assert [notice.job for notice in OwnerNotice.objects.all()] == ["2"]
    Cluster.objects.get().delete()
    assert (OwnerNotice.objects.count(), Message.objects.count()) == (0, 0)
