"""Anything may arrive twice, late or in any order."""

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from ingest.clusters import ensure_nodes
from ingest.diagnoses import evidence
from ingest.diagnoses.reruns import rediagnose
from ingest.models import Attempt, Job, OutboxEntry
from ingest.outbox.inline import run_due_tasks, run_next
from ingest.rules import current_rules
from ingest.signals import changes_imported
from tests.ingest.sending import queue
from tests.webapp.pages.evidence import HEADER, lost_gpu, record, sacct, traceback

KEY_ERROR = traceback("KeyError: 'labels'")


def test_a_record_adopts_the_attempt_that_its_output_made(send, cluster):
    send(cluster, {"slurm-4242.out": KEY_ERROR})
    provisional = Attempt.objects.get(provisional=True)

    send(cluster, {"sacct.txt": sacct(record())})

    attempt = Attempt.objects.get()
    assert (attempt.pk, attempt.provisional, attempt.user) == (provisional.pk, False, "u1")
    assert attempt.sub_domain == "application"


def test_a_record_adopts_output_that_only_its_stdout_path_points_at(send, cluster):
    send(cluster, {"pretrain.log": KEY_ERROR})
    provisional = Attempt.objects.get()

    send(cluster, {"sacct.txt": f"{HEADER}|StdOut\n{record()}|/home/u1/pretrain.log\n"})

    assert list(Attempt.objects.values_list("pk", "job", "sub_domain")) == [(provisional.pk, "4242", "application")]


def test_a_job_first_seen_running_keeps_its_attempt_whichever_record_comes_last(send, cluster):
    running = sacct(record(state="RUNNING").replace("2026-03-02T11:59:00", "Unknown"))
    seen = []
    for text in (running, sacct(record()), running):
        send(cluster, {"sacct.txt": text})
        seen.append(Attempt.objects.get())

    assert [attempt.outcome for attempt in seen] == ["running", "failed", "failed"]
    assert seen[0].pk == seen[1].pk == seen[2].pk


def test_an_earlier_attempt_that_arrives_late_is_numbered_first_and_the_other_keeps_its_id(send, cluster):
    send(cluster, {"sacct.txt": sacct(record())})
    later = Attempt.objects.get()

    send(cluster, {"sacct.txt": sacct(record(state="REQUEUED", day="2026-03-01"))})

    assert list(Attempt.objects.order_by("number").values_list("state", flat=True)) == ["REQUEUED", "FAILED"]
    assert Attempt.objects.get(number=2).pk == later.pk


def test_the_rank_logs_of_one_job_are_one_attempt(send, cluster):
    send(cluster, {"logs/rank0.log": "loading\n", "logs/rank1.log": KEY_ERROR})

    assert Attempt.objects.get().outputs.count() == 2


def test_two_jobs_that_both_wrote_train_log_keep_their_own(send, cluster):
    send(cluster, {"sacct.txt": sacct(record(job=1)), "train.log": KEY_ERROR})
    send(cluster, {"sacct.txt": sacct(record(job=2)), "train.log": traceback("ValueError: bad shape")})

    summaries = dict(Attempt.objects.values_list("job", "summary"))
    assert ("KeyError" in summaries["1"], "ValueError" in summaries["2"], len(summaries)) == (True, True, 2)


def test_a_file_sent_alone_and_again_with_its_folder_counts_once(send, cluster):
    send(cluster, {"slurm-7.out": KEY_ERROR})
    send(cluster, {"logs/slurm-7.out": KEY_ERROR})

    assert Attempt.objects.get().diagnoses.count() == 1


def test_evidence_that_arrives_while_the_engine_runs_is_not_missed(cluster, monkeypatch):
    files, diagnose = lost_gpu(), evidence.diagnose
    late = [{"messages": files.pop("syslog/messages")}]

    def diagnose_while_syslog_arrives(*args, **kwargs):
        if late:
            queue(cluster, late.pop())
            run_next()
        return diagnose(*args, **kwargs)

    monkeypatch.setattr(evidence, "diagnose", diagnose_while_syslog_arrives)
    queue(cluster, files)
    run_due_tasks()

    assert [diagnosis.answer.sub_domain for diagnosis in Attempt.objects.get().diagnoses.all()] == ["hardware"]
    assert {upload.status for upload in cluster.uploads.all()} == {"done"}


def test_node_evidence_that_is_committed_just_before_a_new_attempt_is_not_missed(send, cluster, monkeypatch):
    files = lost_gpu()
    syslog = {"syslog/messages": files.pop("syslog/messages")}

    def after_the_syslog(*arguments):
        monkeypatch.undo()
        send(cluster, syslog)
        return ensure_nodes(*arguments)

    monkeypatch.setattr("ingest.diagnoses.jobs.ensure_nodes", after_the_syslog)
    send(cluster, files)

    assert Attempt.objects.get().sub_domain == "hardware"


def test_evidence_of_another_node_does_not_throw_a_diagnosis_away(send, cluster, monkeypatch):
    diagnose, runs = evidence.diagnose, []
    elsewhere = {"other/messages": lost_gpu()["syslog/messages"].replace("gpu-0", "far-0")}

    def beside_other_evidence(*args, **kwargs):
        runs.append(send(cluster, elsewhere).status)
        return diagnose(*args, **kwargs)

    monkeypatch.setattr(evidence, "diagnose", beside_other_evidence)
    send(cluster, lost_gpu())

    assert runs == ["done"]


def test_a_job_that_two_workers_diagnose_at_once_has_one_attempt_and_one_diagnosis(cluster, monkeypatch):
    diagnose, rivals = evidence.diagnose, [rediagnose(cluster, current_rules())]

    def diagnose_beside_a_rival(*args, **kwargs):
        if rivals:
            list(rivals.pop())
        return diagnose(*args, **kwargs)

    monkeypatch.setattr(evidence, "diagnose", diagnose_beside_a_rival)
    queue(cluster, lost_gpu())
    run_due_tasks()

    assert (rivals, Attempt.objects.get().diagnoses.count()) == ([], 1)


@pytest.mark.parametrize("jobs", [20, 400])
def test_records_with_no_logs_are_diagnosed_in_batches(send, cluster, jobs, django_assert_max_num_queries):
    with django_assert_max_num_queries(260):
        send(cluster, {"sacct.txt": sacct(*(record(job=job + 1, state="COMPLETED") for job in range(jobs)))})

    assert Attempt.objects.filter(sub_domain="none").count() == jobs


def test_jobs_that_arrive_close_together_are_imported_and_diagnosed_together(cluster):
    def queries_for(jobs):
        for job in jobs:
            queue(cluster, {f"sacct-{job}.txt": sacct(record(job=job)), f"slurm-{job}.out": KEY_ERROR})
        with CaptureQueriesContext(connection) as queries:
            run_next(Q(task="ingest.tasks.read_uploads"))
            run_next(Q(task="ingest.tasks.diagnose_jobs"))
        return len(queries)

    assert queries_for(range(2, 14)) < 3 * queries_for([1])
    assert Attempt.objects.filter(sub_domain="application", provisional=False).count() == 13


def test_an_upload_does_not_fail_with_another_that_was_diagnosed_beside_it(cluster, monkeypatch):
    diagnose = evidence.diagnose
    monkeypatch.setattr(evidence, "diagnose", lambda r, *a, **k: 1 / 0 if r.job == "2" else diagnose(r, *a, **k))
    first, *_ = (queue(cluster, {f"slurm-{job}.out": KEY_ERROR}) for job in (1, 2, 3))

    while OutboxEntry.objects.exclude(due_at=None).update(due_at=first.created_at):
        run_due_tasks()

    assert [upload.status for upload in cluster.uploads.order_by("pk")] == ["done", "failed", "done"]


def test_a_batch_leaves_a_job_whose_upload_is_still_being_imported(send, cluster):
    half_imported = Job.objects.create(cluster=cluster, scheduler_id="1")

    send(cluster, {"slurm-2.out": KEY_ERROR})

    assert not half_imported.attempts.exists()


def test_a_job_with_a_large_log_does_not_hold_up_its_batch(cluster, monkeypatch):
    monkeypatch.setattr("ingest.diagnoses.jobs.MAX_BATCHED_BYTES", len(KEY_ERROR))
    queue(cluster, {"slurm-1.out": KEY_ERROR * 2, "slurm-2.out": KEY_ERROR})

    run_next()
    run_next()
    first = [attempt.job for attempt in Attempt.objects.all()]
    run_due_tasks()

    assert (first, Attempt.objects.exclude(diagnosis=None).count()) == (["2"], 2)


def test_many_jobs_with_logs_are_shared_among_workers(cluster, monkeypatch):
    monkeypatch.setattr("ingest.diagnoses.jobs.JOBS_WITH_OUTPUT_PER_ENTRY", 2)
    upload = queue(cluster, {f"slurm-{job}.out": KEY_ERROR for job in range(1, 6)})

    run_next()
    run_next()
    left = [len(entry.ids) for entry in upload.outbox.filter(task="ingest.tasks.diagnose_jobs").order_by("pk")]
    run_due_tasks()

    assert (left, Attempt.objects.filter(sub_domain="application").count()) == ([2, 1], 5)


def test_a_job_that_breaks_the_engine_fails_alone(cluster, monkeypatch):
    diagnose = evidence.diagnose
    monkeypatch.setattr(evidence, "diagnose", lambda r, *a, **k: 1 / 0 if r.job == "2" else diagnose(r, *a, **k))
    upload = queue(cluster, {"sacct.txt": sacct(*(record(job=job) for job in (1, 2, 3)))})

    while OutboxEntry.objects.exclude(due_at=None).update(due_at=upload.created_at):
        run_due_tasks()

    upload.refresh_from_db()
    assert (upload.status, upload.error) == ("failed", "ZeroDivisionError: division by zero")
    assert [attempt.job for attempt in Attempt.objects.filter(diagnosis=None)] == ["2"]


def test_other_apps_hear_of_each_new_diagnosis_once(send, cluster):
    heard = []

    def listen(changes, **_):
        heard.extend(changes.attempt_ids)

    changes_imported.connect(listen)
    send(cluster, lost_gpu())
    send(cluster, lost_gpu())
    changes_imported.disconnect(listen)

    assert heard == [Attempt.objects.get().pk]
