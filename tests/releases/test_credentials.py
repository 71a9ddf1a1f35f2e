"""The credentials that a release stored in the clear are encrypted when it is opened, and still read the same."""

import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

from tests.releases.conftest import RELEASES
from tests.releases.reopened import Reopened

READ = """
from webapp.cli.database import open_database
open_database()
from ingest.models import DataSource
from reliability.models import AlertTarget
print(AlertTarget.objects.get().url, DataSource.objects.get().secret)
"""


def test_no_file_and_no_new_backup_holds_them_any_more(site, tmp_path):
    (release,) = (folder for folder in RELEASES if folder.name == "0.1.0")
    with tarfile.open(release / "backup.tar.xz") as archive:
        (tmp_path / "old.db").write_bytes(archive.extractfile("firstfault.sqlite3").read())
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        url, secret = old.execute("SELECT t.url, s.secret FROM reliability_alerttarget t, ingest_source s").fetchone()

    Reopened(site, release).run("backup", tmp_path / "new.tar")

    read = subprocess.run([sys.executable, "-c", READ], env=site.env, capture_output=True, text=True)
    assert read.stdout.split() == [url, secret], read.stderr
    if "FIRSTFAULT_DATABASE_URL" in site.env:
        dump = ["pg_dump", site.env["FIRSTFAULT_DATABASE_URL"]]
        held = subprocess.run(dump, capture_output=True, check=True).stdout
    else:
        held = b"".join(path.read_bytes() for path in (tmp_path / "new.tar", *tmp_path.glob("data/*.sqlite3*")))
    assert (url.encode() in held, secret.encode() in held) == (False, False)
