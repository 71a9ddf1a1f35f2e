"""Each claim holds for an import into the database, and for one through a server."""

import os

import pytest

from ingest.models import Attempt, Cluster, OutboxEntry, Stream
from ingest.outbox.inline import run_due_tasks
from reliability.models import AuditEntry
from tests.ingest.sending import queue
from tests.webapp.cli.running import folder_of, run
from tests.webapp.pages.evidence import lost_gpu, traceback
from webapp.accounts.tokens import create_token
from webapp.cli import imports


@pytest.fixture
def server(live_server, monkeypatch):
    """The work is done whenever the command waits."""
    monkeypatch.setenv("FIRSTFAULT_TOKEN", create_token("test", "admin")[1])
    monkeypatch.setattr(imports, "sleep", lambda seconds: run_due_tasks())
    return live_server.url


@pytest.fixture(params=["here", "through a server"])
def import_(request, db):
    if request.param == "here":
        return lambda *words, **options: run("import", *words, **options)
    return lambda *words, **options: run("import", "--server", request.getfixturevalue("server"), *words, **options)


pytestmark = pytest.mark.django_db(transaction=True)


def test_it_makes_the_cluster_reports_each_file_and_returns_when_all_is_diagnosed(import_, tmp_path):
    folder_of(lost_gpu() | {"empty.log": "", ".git/HEAD": "ref\n"}, tmp_path)

    result = import_(tmp_path, "--cluster", "eu", "--timezone", "Europe/London")

    assert result.exit_code == 0
    assert result.stdout.splitlines()[1:] == [
        "new       slurm-4242.out: job output, job 4242",
        "new       syslog/messages: syslog, nodes gpu-[01-02]",
        "skipped   empty.log: it is empty.",
        "4 files: 3 new, 1 skipped.",
    ]
    assert Attempt.objects.get(cluster__name="eu", cluster__timezone="Europe/London").sub_domain == "hardware"
    assert import_(tmp_path, "--cluster", "eu").stdout.endswith("4 files: 1 skipped, 3 unchanged.\n")


def test_a_change_of_zone_by_an_import_is_in_the_audit_trail(import_, tmp_path):
    folder_of(lost_gpu(), tmp_path)

    for zone in ("Europe/London", "Europe/London", "Asia/Tokyo"):
        assert import_(tmp_path, "--cluster", "eu", "--timezone", zone).exit_code == 0

    assert AuditEntry.objects.get(action="cluster.changed").changes == {"timezone": ["Europe/London", "Asia/Tokyo"]}


def test_it_reads_standard_input(import_):
    import_("-", "--cluster", "eu", input=traceback("KeyError: 'labels'"))

    assert Attempt.objects.get().sub_domain == "application"


def test_odd_entries_of_a_folder_stop_nothing_and_no_link_is_followed(import_, tmp_path):
    folder_of({"outside.log": "private\n", "in/\x1b[2J\udcff.log": "loading\n"}, tmp_path)
    (tmp_path / "in/link.log").symlink_to(tmp_path / "outside.log")
    os.mkfifo(tmp_path / "in/pipe")

    result = import_(tmp_path / "in", "--cluster", "eu", color=True)

    assert result.stdout.endswith("3 files: 1 new, 2 skipped.\n")
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("files", "words", "message"),
    [
        ({}, ["--cluster", "eu"], "There are no files to import."),
        ({"a.log": ""}, ["--cluster", "eu"], "No file could be used."),
        ({"a.log": "x"}, ["--cluster", "two words"], "A cluster's name has"),
        ({"a.log": "x"}, ["--cluster", "eu", "--timezone", "Mars"], "'Mars' is not a time zone."),
    ],
)
def test_it_fails_with_the_cause(import_, tmp_path, files, words, message):
    result = import_(folder_of(files, tmp_path), *words)

    assert (result.exit_code, message in result.stderr) == (1, True)


def test_it_fails_when_its_upload_does(import_, tmp_path, settings):
    settings.RULES_DIR = folder_of({"site.toml": "[[rule]\n"}, tmp_path / "rules")

    result = import_(folder_of(lost_gpu(), tmp_path / "job"), "--cluster", "eu")

    assert (result.exit_code, "kept for a retry" in result.stderr, "site.toml" in result.stderr) == (1, True, True)


def test_a_local_import_leaves_the_work_of_others_alone(tmp_path):
    queue(Cluster.objects.create(name="beta"), lost_gpu())

    run("import", folder_of(lost_gpu(), tmp_path), "--cluster", "eu")

    assert (Attempt.objects.get().cluster.name, OutboxEntry.objects.get().cluster.name) == ("eu", "beta")


@pytest.mark.parametrize(("token", "message"), [("", "Set FIRSTFAULT_TOKEN"), ("ff_old", "unknown or revoked")])
def test_a_missing_or_wrong_token_is_named_even_for_a_large_file(server, tmp_path, token, message):
    folder_of({"big.log": "loading\n" * 2**20}, tmp_path)

    result = run("import", tmp_path, "--cluster", "eu", "--server", server, env={"FIRSTFAULT_TOKEN": token})

    assert (result.exit_code, message in result.stderr) == (1, True)


def test_a_log_that_grows_while_it_is_sent_arrives_as_it_was(server, tmp_path, monkeypatch):
    log = folder_of({"slurm-7.out": "loading\n"}, tmp_path) / "slurm-7.out"
    read = imports._FixedLengthFile.read

    def read_after_the_job_wrote_more(*args):
        with log.open("a") as file:
            file.write("more\n")
        return read(*args)

    monkeypatch.setattr(imports._FixedLengthFile, "read", read_after_the_job_wrote_more)
    run("import", log, "--cluster", "eu", "--server", server)

    assert Stream.objects.get().size == len("loading\n")
