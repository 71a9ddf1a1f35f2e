import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from ingest.models import Cluster, Upload
from ingest.outbox.inline import run_due_tasks
from tests.webapp.pages.evidence import job_address, lost_gpu
from tests.webapp.people import signed_in


def post(client, files, cluster="alpha", **more):
    parts = [SimpleUploadedFile("file", text.encode("latin-1")) for text in files.values()]
    return client.post("/import/", {"cluster": cluster, "file": parts, "path": list(files), **more})


def test_an_import_shows_each_files_result_with_the_skipped_first(admin):
    address = post(admin, {**lost_gpu(), "weights.bin": "\x00\x01\x02\xff" * 500}).url
    assert "The files are stored" in admin.get(address).text
    run_due_tasks()

    page = admin.get(address)

    assert [(file.path, file.result, file.kind, file.attached_to) for file in page.context["files"]] == [
        ("weights.bin", "skipped", "", ""),
        ("sacct.txt", "new", "job records", "job 4242"),
        ("slurm-4242.out", "new", "job output", "job 4242"),
        ("syslog/messages", "new", "syslog", "nodes gpu-[01-02]"),
    ]
    assert "1 file was skipped." in page.text
    assert "binary" in page.text.lower()
    assert job_address() in page.text
    assert "(1 skipped)" in admin.get("/import/").text


def test_importing_the_same_files_again_says_so(admin):
    for _ in range(2):
        address = post(admin, lost_gpu()).url
        run_due_tasks()

    assert "had been imported before" in admin.get(address).text


def test_an_admins_import_makes_the_cluster_in_the_chosen_zone(admin):
    post(admin, lost_gpu(), "east", timezone="Asia/Tokyo")

    assert Cluster.objects.values_list("name", "timezone").get() == ("east", "Asia/Tokyo")


@pytest.mark.parametrize(
    ("role", "files", "name", "complaint"),
    [
        ("admin", {}, "alpha", "Choose at least one file"),
        ("admin", {"a.out": "x"}, "two words", "letters, digits, dots"),
        ("admin", {"a.out": "x"}, "demo", "is the simulated cluster"),
        ("admin", {"a.out": "x" * 101}, "alpha", "at most 100"),
        ("reviewer", {"a.out": "x"}, "beta", "only an admin can make one"),
    ],
)
def test_a_refused_import_says_why_and_keeps_nothing(db, settings, role, files, name, complaint):
    settings.MAX_UPLOAD_BYTES = 100
    Cluster.objects.create(name="demo", simulated=True)

    assert complaint in post(signed_in(role), files, name).text
    assert (Upload.objects.count(), Cluster.objects.count()) == (0, 1)


def test_a_failed_import_shows_its_cause_and_can_be_retried(admin, settings, tmp_path):
    settings.RULES_DIR = tmp_path
    (tmp_path / "site.toml").write_text("[[rule")
    address = post(admin, lost_gpu()).url
    run_due_tasks()
    assert "site.toml: not valid TOML" in admin.get(address).text

    (tmp_path / "site.toml").unlink()
    admin.post(f"{address}retry/")
    run_due_tasks()

    assert admin.get(address).context["upload"].status == "done"
