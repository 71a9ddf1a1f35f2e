import io
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from ingest.models import OutboxEntry
from ingest.outbox.inline import run_due_tasks
from tests.services.site import Site, wait_for
from tests.webapp.pages.evidence import ROOT_LINE, lost_gpu, traceback
from webapp.backup import BackupError, restore

# A backup that waits, between its snapshot and its copying of the files, for a line on its standard input.
SLOW_BACKUP = """
import sys
from webapp import backup
from webapp.cli.main import main
add = backup._add_waiting_files
backup._add_waiting_files = lambda *given: (print("The snapshot is taken.", flush=True), input(), add(*given))[-1]
main(["backup", sys.argv[1]])
"""


def tables(site):
    if url := site.env.get("FIRSTFAULT_DATABASE_URL"):
        database, listing = psycopg.connect(url), "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    else:
        database = sqlite3.connect(site.folder / "data/firstfault.sqlite3")
        listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    with closing(database):
        names = [name for (name,) in database.execute(listing).fetchall()]
        return {name: sorted(map(repr, database.execute(f"SELECT * FROM {name}").fetchall())) for name in names}


def test_every_table_comes_back_with_the_upload_that_was_read_during_the_backup(site, copy):
    site.serve("--no-worker")
    worker = site.worker()
    site.wait_until("done", first := site.upload(lost_gpu()))
    worker.terminate()
    worker.wait()
    waiting = site.upload({"slurm-7.out": traceback("KeyError: 'labels'")})
    (attempt,) = site.api.get("/api/v1/attempts/").json()["results"]
    backup, before = site.folder / "backup.tar", tables(site)

    with site.start(sys.executable, "-c", SLOW_BACKUP, backup, stdin=subprocess.PIPE) as backing_up:
        wait_for(lambda: "The snapshot is taken." in site.log.read_text())
        site.worker()
        site.wait_until("done", waiting)
        backing_up.communicate(b"\n")

    assert (backing_up.returncode, "already holds" in site.run("restore", backup).stderr) == (0, True)
    restored = copy.run("restore", backup)
    assert (restored.returncode, restored.stderr, tables(copy)) == (0, "", before)
    copy.serve()
    copy.api.headers = site.api.headers
    copy.wait_until("done", waiting)
    assert sorted(copy.histories()) == [["application"], ["hardware"]]
    assert copy.api.get(f"/api/v1/attempts/{attempt['id']}/").json()["diagnosis"] == attempt["diagnosis"]
    log = copy.api.get(f"/api/v1/uploads/{first}/").json()["files"][-1]["log"]
    assert "fallen off the bus" in copy.api.get(f"/api/v1/logs/{log}/lines/?start={ROOT_LINE}&count=1").text


@pytest.mark.parametrize("setting", [None, "FIRSTFAULT_SECRET_KEY"])
def test_a_backup_holds_no_credential_and_no_key_to_one(embedded, tmp_path_factory, setting):
    assert embedded.run("user", "list").returncode == 0
    key = (embedded.folder / "data" / ("secret-key" if setting else "encryption-key")).read_text()
    embedded.env |= {setting: key} if setting else {}
    embedded.serve("--no-worker")
    target = {"name": "Hook", "url": "json://127.0.0.1:1/s3cretpath", "events": ["feed"]}
    embedded.api.post("/api/v1/alert-targets/", json=target).raise_for_status()

    said = embedded.run("backup", backup := embedded.folder / "backup.tar").stdout

    assert (setting or "encryption-key") in said
    assert (b"s3cretpath" in backup.read_bytes(), key.encode() in backup.read_bytes()) == (False, False)
    without_key, with_key = Site(tmp_path_factory.mktemp("without")), Site(tmp_path_factory.mktemp("with"))
    with_key.env["FIRSTFAULT_ENCRYPTION_KEY"] = key
    warned, quiet = without_key.run("restore", backup), with_key.run("restore", backup)
    assert (warned.returncode, "Hook cannot be used" in warned.stderr) == (0, True)
    assert (quiet.returncode, quiet.stderr) == (0, "")


def test_files_that_were_kept_for_a_backup_are_deleted_after_it(cluster, send, monkeypatch):
    def kept():
        return {path for path in Path(default_storage.location).rglob("*") if path.is_file()}

    def a_day_passes():
        OutboxEntry.objects.filter(task__contains="discard").update(due_at=timezone.now() - timedelta(seconds=1))
        run_due_tasks()

    monkeypatch.setattr("ingest.store.deletion.backup_is_running", lambda: True)
    send(cluster, {"slurm-7.out": "a line\n"})
    send(cluster, {"slurm-7.out": "a line\nand another\n"})
    a_day_passes()
    assert len(kept()) == 4
    monkeypatch.undo()

    a_day_passes()

    assert [path.suffix for path in kept()] == [".zst"]


def tar_of(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


MANIFEST = {"firstfault-backup.json": b'{"format": 1}'}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not a tar file", "not a whole"),
        (tar_of({"store/a": bytes(9000)} | MANIFEST)[:5000], "not a whole"),
        (tar_of({"store/a": b"x"}), "not a whole"),
        (tar_of({"store/../../../escaped": b"x"} | MANIFEST), "not a whole"),
        (tar_of({"firstfault.sqlite3": b"x" * 4096} | MANIFEST), "damaged"),
        (tar_of({"firstfault-backup.json": b'{"format": 2}'}), "newer"),
    ],
    ids=["other", "cut off", "no manifest", "escaping", "damaged", "newer"],
)
def test_a_bad_backup_is_refused_and_leaves_nothing(tmp_path, content, message):
    (tmp_path / "data/spool").mkdir(parents=True)
    (tmp_path / "bad.tar").write_bytes(content)

    with pytest.raises(BackupError, match=message):
        restore(tmp_path / "bad.tar", tmp_path / "data")

    assert sorted(path.name for path in tmp_path.rglob("*")) == ["bad.tar", "data", "spool"]


# Notes its arguments and its service file, and then runs the real pg_dump.
WATCHED_PG_DUMP = """#!/bin/sh
echo "$@" > {folder}/arguments
cp -p "$PGSERVICEFILE" {folder}/service-file
echo "$PGSERVICEFILE" > {folder}/service-path
exec {real} "$@"
"""


def add_to_database_url(site, parameter):
    url = site.env["FIRSTFAULT_DATABASE_URL"]
    site.env["FIRSTFAULT_DATABASE_URL"] = f"{url}{'&' if '?' in url else '?'}{parameter}"


@pytest.mark.services
def test_the_password_of_a_client_key_reaches_pg_dump_but_not_in_its_arguments(configured, tmp_path):
    (tmp_path / "pg_dump").write_text(WATCHED_PG_DUMP.format(folder=tmp_path, real=shutil.which("pg_dump")))
    (tmp_path / "pg_dump").chmod(0o755)
    configured.env["PATH"] = f"{tmp_path}{os.pathsep}{configured.env['PATH']}"
    add_to_database_url(configured, "sslpassword=open%20sesame")

    done = configured.run("backup", tmp_path / "backup.tar")

    assert done.returncode == 0, done.stderr
    assert "sesame" not in (tmp_path / "arguments").read_text()
    assert (tmp_path / "service-file").read_text() == "[firstfault]\nsslpassword=open sesame\n"
    assert (tmp_path / "service-file").stat().st_mode & 0o077 == 0
    assert not Path((tmp_path / "service-path").read_text().strip()).exists()


@pytest.mark.services
def test_a_key_password_that_no_service_file_can_hold_is_refused_without_being_shown(configured, tmp_path):
    add_to_database_url(configured, "sslpassword=open%0Asesame")

    done = configured.run("backup", tmp_path / "backup.tar")

    assert (done.returncode, "line break" in done.stderr, "sesame" in done.stderr) == (1, True, False)
    assert not (tmp_path / "backup.tar").exists()
