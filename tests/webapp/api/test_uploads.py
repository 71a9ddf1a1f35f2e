import errno

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from ingest.models import Cluster, OutboxEntry, Upload
from ingest.outbox.inline import run_due_tasks
from ingest.store.backends import DurableFolder
from tests.webapp.pages.evidence import lost_gpu
from tests.webapp.people import with_token

LOG = {"slurm-7.out": "loading\n"}


def post(client, files=LOG, cluster="alpha", **fields):
    sent = [SimpleUploadedFile(path, text.encode()) for path, text in files.items()]
    return client.post(f"/api/v1/clusters/{cluster}/uploads/", {"file": sent, **fields})


def paths_read(client, answer):
    run_due_tasks()
    return [file["path"] for file in client.get(answer.headers["Location"]).json()["files"]]


def test_an_upload_is_queued_and_later_tells_what_became_of_each_file(admin):
    files = lost_gpu() | {"empty.log": ""}

    answer = post(admin, files, path=list(files))
    address = f"/api/v1/uploads/{answer.json()['id']}/"
    assert (answer.status_code, admin.get(address).json()["status"]) == (202, "queued")
    run_due_tasks()

    upload = admin.get(address).json()
    assert upload["status"] == "done"
    assert [(file["path"], file["fate"], file["kind"], file["reason"]) for file in upload["files"]] == [
        ("empty.log", "skipped", "", "it is empty."),
        ("sacct.txt", "new", "job records", ""),
        ("slurm-4242.out", "new", "job output", ""),
        ("syslog/messages", "new", "syslog", ""),
    ]


@pytest.mark.parametrize(
    ("paths", "wanted"),
    [
        ([], ["a.log", "b.log"]),
        (["", "gpu-01/c.log"], ["a.log", "gpu-01/c.log"]),
        (["gpu-01/b.log"], ["a.log", "gpu-01/b.log"]),
        (["../../a.log", "/etc\\b.log"], ["a.log", "etc/b.log"]),
    ],
)
def test_a_path_is_optional_for_each_file_and_never_points_upwards(admin, paths, wanted):
    assert paths_read(admin, post(admin, {"a.log": "a\n", "b.log": "b\n"}, path=paths)) == wanted


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        ({"files": {}}, 400, "multipart field `file`"),
        ({"path": ["x", "y"]}, 400, "one path for each file"),
        ({"cluster": "two%20words"}, 400, "A cluster's name"),
        ({"timezone": "Mars/Olympus"}, 400, "is not a time zone"),
        ({"files": {f"{n}.log": "x" for n in range(4)}}, 400, "at most 3 files"),
        ({"files": {"big.log": "x" * 5000}}, 413, "at most 4.0\xa0KB"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause_and_leaves_nothing(admin, settings, request_, code, words):
    settings.DATA_UPLOAD_MAX_NUMBER_FILES, settings.MAX_UPLOAD_BYTES = 3, 4096

    answer = post(admin, **request_)

    assert (answer.status_code, words in answer.text) == (code, True)
    assert not Cluster.objects.exists()


def test_a_full_disk_is_an_answer_that_says_so(admin, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(DurableFolder, "_save", full)
    answer = post(admin)

    assert (answer.status_code, "No space left" in answer.text, Upload.objects.count()) == (507, True, 0)


def test_who_may_upload_where(client, cluster, admin):
    Cluster.objects.create(name="beta")
    senders = [client, with_token("viewer"), with_token("ingest", cluster), with_token("reviewer"), admin]

    codes = [[post(sender, cluster=name).status_code for name in ("alpha", "beta", "new")] for sender in senders]

    assert codes == [[401] * 3, [403] * 3, [202, 403, 403], [202, 202, 404], [202] * 3]


def test_only_an_admin_sets_the_zone(cluster, admin):
    collector = with_token("ingest", cluster)

    assert post(collector, timezone="Asia/Tokyo").status_code == 403
    assert post(admin, timezone="Asia/Tokyo").status_code == 202
    assert post(collector, timezone="Asia/Tokyo").status_code == 202


def test_real_files_stay_out_of_the_simulated_cluster(admin):
    Cluster.objects.create(name="alpha", simulated=True)

    assert "simulated" in post(admin).json()["detail"]


def test_an_ingest_token_reads_only_its_own_uploads(cluster, admin):
    collector = with_token("ingest", cluster)
    own, other = post(collector).json()["id"], post(admin).json()["id"]

    assert [upload["id"] for upload in collector.get("/api/v1/uploads/").json()["results"]] == [own]
    assert collector.get(f"/api/v1/uploads/{other}/").status_code == 404


def test_only_a_failed_upload_can_be_retried(admin):
    address = post(admin).headers["Location"]
    assert admin.post(f"{address}retry/").status_code == 409
    OutboxEntry.objects.update(due_at=None)

    assert with_token("viewer").post(f"{address}retry/").status_code == 403
    assert admin.post(f"{address}retry/").status_code == 202
    run_due_tasks()
    assert admin.get(address).json()["status"] == "done"
