import errno
import gzip
import io
import zipfile
from pathlib import Path

import pytest
from django.core.files.base import File
from django.core.files.storage import default_storage
from django.db.models import Q
from django.utils import timezone

from ingest.diagnoses.stale_jobs import MAX_URGENT_JOBS
from ingest.imports import uploads
from ingest.models import Attempt, Diagnosis, OutboxEntry, Queue, Stream, Upload
from ingest.outbox.inline import run_due_tasks, run_next
from ingest.readers.detection import read_file
from ingest.store.backends import DurableFolder
from ingest.uploads import retry_upload
from tests.attribution.job import diagnose_files
from tests.ingest.sending import queue, run_periodic_tasks
from tests.webapp.pages.evidence import lost_gpu, record, sacct, traceback

KEY_ERROR = traceback("KeyError: 'labels'")


def failing(code):
    def fail(*args, **kwargs):
        raise OSError(code, "Input/output error" if code == errno.EIO else "No space left on device")

    return fail


def try_again(upload):
    OutboxEntry.objects.update(due_at=timezone.now())
    run_due_tasks()
    upload.refresh_from_db()


def test_each_file_is_reported_with_its_kind_and_what_it_was_attached_to(send, cluster):
    upload = send(cluster, lost_gpu())

    assert list(upload.files.values_list("path", "result", "kind", "attached_to")) == [
        ("sacct.txt", "new", "job records", "job 4242"),
        ("slurm-4242.out", "new", "job output", "job 4242"),
        ("syslog/messages", "new", "syslog", "nodes gpu-[01-02]"),
    ]


@pytest.mark.parametrize(
    ("names", "jobs"),
    [
        (["train.log", "runs/7777/rank0.log"], ["4242", "4242"]),
        (["slurm-4242.out", "train.log"], ["4242", "4242"]),
        (["slurm-99.out", "train.log"], ["99", "train"]),
    ],
)
def test_diagnose_and_the_service_give_each_file_to_the_same_job(send, cluster, names, jobs):
    files = {"sacct.txt": sacct(record())} | {name: traceback(f"KeyError: '{name}'") for name in names}

    send(cluster, files)

    stored = dict(Stream.objects.exclude(job=None).values_list("path", "job__scheduler_id"))
    cited = {item.file: one.job for one in diagnose_files(files) for item in one.evidence if item.file in names}
    assert stored == cited == dict(zip(names, jobs, strict=True))


def test_an_upload_is_done_only_once_its_jobs_are_diagnosed(cluster):
    upload = queue(cluster, lost_gpu())

    seen = []
    while run_next():
        upload.refresh_from_db()
        seen.append((upload.status, Diagnosis.objects.count()))

    assert seen[0] == ("running", 0)
    assert [state for state in seen if state[0] == "done"] == [seen[-1]] == [("done", 1)]


def test_a_backfill_does_not_hold_up_the_job_that_has_just_failed(cluster):
    backfill = queue(cluster, {f"slurm-{job + 1}.out": KEY_ERROR for job in range(MAX_URGENT_JOBS + 1)})
    run_next()
    urgent = queue(cluster, lost_gpu())

    run_due_tasks(Q(queue=Queue.DEFAULT))

    assert dict(Upload.objects.values_list("pk", "status")) == {backfill.pk: "running", urgent.pk: "done"}


@pytest.mark.parametrize(("log", "early"), [({}, ["1", "3"]), ({"slurm-1.out": KEY_ERROR}, [])])
def test_a_long_table_is_diagnosed_while_it_is_imported_but_no_job_before_all_of_it_has_come(
    cluster, monkeypatch, log, early
):
    records = [record(1), record(2, state="NODE_FAIL"), record(2, day="2026-03-03"), record(3)]
    upload = queue(cluster, {"sacct.txt": sacct(*records)} | log)
    save_batch, diagnosed = uploads._save_record_batch, []

    def with_another_worker(*batch):
        adopting = save_batch(*batch)
        run_due_tasks(~Q(task="ingest.tasks.read_uploads"))
        diagnosed[:] = sorted(Attempt.objects.values_list("job", flat=True))
        return adopting

    monkeypatch.setattr("ingest.imports.uploads.SMALL_BYTES", 0)
    monkeypatch.setattr(uploads, "RECORD_BATCH_SIZE", 2)
    monkeypatch.setattr(uploads, "_save_record_batch", with_another_worker)
    try_again(upload)

    assert diagnosed == early
    assert (upload.status, Attempt.objects.count(), Diagnosis.objects.count()) == ("done", 4, 4)


def test_bad_files_are_skipped_with_their_cause_and_the_others_are_read(send, cluster):
    bad = {"empty.log": "", "core": b"\x7fELF" + bytes(200), "cut.gz": gzip.compress(b"text\n")[:5]}

    upload = send(cluster, lost_gpu() | bad)

    reasons = dict(upload.files.filter(result="skipped").values_list("path", "reason"))
    assert (upload.status, reasons.keys(), Attempt.objects.get().sub_domain) == ("done", bad.keys(), "hardware")
    assert "empty" in reasons["empty.log"]


def test_the_members_of_an_archive_are_imported_one_by_one(send, cluster):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in lost_gpu().items():
            archive.writestr(path, text)

    upload = send(cluster, {"job.zip": packed.getvalue()})

    assert [file.path for file in upload.files.all()] == [f"job.zip/{path}" for path in lost_gpu()]
    assert Attempt.objects.get().diagnosis.answer.evidence[0].file == "job.zip/syslog/messages"


def test_the_same_files_again_change_nothing(send, cluster):
    def state():
        return [list(model.objects.order_by("pk").values()) for model in (Attempt, Diagnosis, Stream)]

    send(cluster, lost_gpu())
    before = state()

    again = send(cluster, lost_gpu())

    assert {file.result for file in again.files.all()} == {"unchanged"}
    assert state() == before


def test_text_that_no_database_takes_is_stored_all_the_same(send, cluster):
    upload = send(cluster, {"../\udcff" + "d" * 9000 + "/slurm-7.out": "x\n" * 99 + traceback("KeyError: 'a\0b'")})

    assert (upload.status, Attempt.objects.get().sub_domain) == ("done", "application")


def test_a_file_that_crashes_its_reader_fails_the_upload_alone_and_is_kept_for_a_retry(send, cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "ingest.imports.files.read_file", lambda name, *rest: 1 / 0 if "7" in name else read_file(name, *rest)
        )
        upload = send(cluster, lost_gpu() | {"slurm-7.out": KEY_ERROR})
    assert (upload.status, "slurm-7.out" in upload.error) == ("failed", True)
    assert Attempt.objects.get().sub_domain == "hardware"

    assert retry_upload(upload)
    try_again(upload)

    assert (upload.status, Attempt.objects.count()) == ("done", 2)
    assert [file.result for file in upload.files.all()] == ["new"] * 4


@pytest.mark.parametrize(
    ("owner", "method", "code"), [(File, "read", errno.EIO), (DurableFolder, "_save", errno.ENOSPC)]
)
def test_a_store_that_fails_for_a_while_loses_no_file(cluster, monkeypatch, owner, method, code):
    upload = queue(cluster, {"sacct.txt": sacct(record())})
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, failing(code))
        run_due_tasks()
    assert "evidence store failed" in OutboxEntry.objects.get().error

    try_again(upload)

    assert (upload.status, upload.files.get().result) == ("done", "new")


def test_an_upload_that_failed_while_the_disk_was_full_goes_on_without_a_person(cluster, monkeypatch):
    stricken, hopeless = queue(cluster, {"sacct.txt": sacct(record())}), queue(cluster, {"slurm-7.out": KEY_ERROR})
    default_storage.delete(hopeless.parts.get().stored_as)
    with monkeypatch.context() as patch:
        patch.setattr(DurableFolder, "_save", failing(errno.ENOSPC))
        while OutboxEntry.objects.exclude(due_at=None).update(due_at=stricken.created_at):
            run_due_tasks()
    before = [upload.status for upload in Upload.objects.order_by("pk")]

    run_periodic_tasks()

    assert before == ["failed", "failed"]
    assert [upload.status for upload in Upload.objects.order_by("pk")] == ["done", "failed"]


def test_an_upload_that_cannot_be_stored_whole_keeps_nothing(cluster, monkeypatch):
    save = DurableFolder._save
    saves = iter([save, failing(errno.ENOSPC)])
    monkeypatch.setattr(DurableFolder, "_save", lambda *args: next(saves)(*args))

    with pytest.raises(OSError, match="No space"):
        queue(cluster, lost_gpu())

    assert not Upload.objects.exists()
    assert not [path for path in Path(default_storage.location).rglob("*") if path.is_file()]


def test_broken_site_rules_fail_the_upload_with_their_place(send, cluster, settings, tmp_path):
    settings.RULES_DIR = tmp_path
    (tmp_path / "site.toml").write_text("[[rule]\n")

    upload = send(cluster, lost_gpu())
    assert (upload.status, "site.toml" in upload.error) == ("failed", True)

    (tmp_path / "site.toml").unlink()
    retry_upload(upload)
    try_again(upload)
    assert upload.status == "done"


def test_uploads_that_wait_together_each_hear_of_their_own_files(cluster):
    log, longer = "step 1\n", "step 1\nstep 2\n"
    sent = [{"slurm-1.out": log}, {"slurm-1.out": log}, {"slurm-1.out": longer}, {"slurm-2.out": log * 100_000}]
    queued = [queue(cluster, files) for files in sent]

    run_due_tasks()

    assert [[file.result for file in upload.files.all()] for upload in queued] == [
        ["new"],
        ["unchanged"],
        ["extended"],
        ["new"],
    ]
    assert {upload.status for upload in cluster.uploads.all()} == {"done"}
    assert sorted(cluster.attempts.values_list("job", "outputs__last_line")) == [("1", 2), ("2", 100_000)]
