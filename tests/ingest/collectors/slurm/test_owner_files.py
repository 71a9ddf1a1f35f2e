"""A file is read only if the job's owner could read it. Only root can try that on other users."""

import os
import shutil
import struct
import tempfile
import time
from pathlib import Path

import pytest

from ingest.collectors.slurm import owner_files
from ingest.collectors.slurm.owner_files import FilesUnavailableError, JobOwner, OwnerProcesses

ALICE, BOB, COLLECTOR = JobOwner(64001, 64001), JobOwner(64002, 64002), 64003
ME = JobOwner(os.getuid(), os.getgid())


@pytest.fixture
def folder():
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def made(path, owner, mode, text=None):
    path.mkdir() if text is None else path.write_text(text)
    os.chown(path, owner.uid, owner.gid)
    path.chmod(mode)
    return path


def denying(path, uid):
    """As `setfacl -m u:UID:---` on a file or folder of mode 755."""
    entries = [(1, 7, -1), (2, 0, uid), (4, 5, -1), (0x10, 5, -1), (0x20, 5, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)
    return path


def linked(path, target, *, hard=False):
    path.hardlink_to(target) if hard else path.symlink_to(target)
    return path


def read(owner, path):
    with OwnerProcesses().open_as(owner) as files:
        files.open(str(path))
        return files.read(1000, 0)


@pytest.fixture(params=["root", "unprivileged"])
def collector(request, monkeypatch):
    """The unprivileged one is in both users' groups, as a site would arrange."""
    if request.param == "unprivileged":
        opener = owner_files.FileOpener

        def as_collector(owner):
            os.setgroups([ALICE.gid, BOB.gid])
            os.setresuid(*[COLLECTOR] * 3)
            return opener(owner)

        monkeypatch.setattr(owner_files, "FileOpener", as_collector)


FORBIDDEN = {
    "another user's file": lambda f: made(f / "out", BOB, 0o640, "secret"),
    "a link to one": lambda f: linked(f / "out", made(f / "key", BOB, 0o640, "secret")),
    "a hard link to one": lambda f: linked(f / "out", made(f / "key", BOB, 0o640, "secret"), hard=True),
    "a file in a closed folder": lambda f: made(made(f / "bob", BOB, 0o750) / "out", BOB, 0o644, "secret"),
    "her own in a closed folder": lambda f: made(made(f / "bob", BOB, 0o750) / "out", ALICE, 0o644, "secret"),
    "a linked folder": lambda f: linked(f / "l", made(made(f / "b", BOB, 0o750) / "o", BOB, 0o644, "x").parent) / "o",
    "a file whose ACL denies her": lambda f: denying(made(f / "out", BOB, 0o755, "secret"), ALICE.uid),
    "a folder whose ACL does": lambda f: made(denying(made(f / "b", BOB, 0o755), ALICE.uid) / "o", ALICE, 0o644, "x"),
    "the collector's environment": lambda f: linked(f / "out", "/proc/self/environ"),
}


@pytest.mark.root
@pytest.mark.parametrize("case", FORBIDDEN)
def test_what_the_owner_could_not_read_is_refused(collector, folder, case):
    with pytest.raises(OSError, match=r"Permission denied|cannot tell"):
        read(ALICE, FORBIDDEN[case](folder))


@pytest.mark.root
def test_her_own_output_is_read_also_through_a_link(collector, folder):
    output = made(made(folder / "alice", ALICE, 0o750) / "out", ALICE, 0o640, "loss 2.5")

    assert read(ALICE, output) == read(ALICE, linked(folder / "link", output)) == b"loss 2.5"


@pytest.mark.root
def test_root_reads_a_private_home_as_its_owner_and_stays_root(folder):
    output = made(made(folder / "alice", ALICE, 0o700) / "out", ALICE, 0o600, "loss 2.5")

    assert (read(ALICE, output), os.geteuid()) == (b"loss 2.5", 0)


def test_a_path_that_is_swapped_after_opening_still_gives_the_file_that_was_checked(tmp_path):
    (tmp_path / "out").write_text("loss 2.5")
    (tmp_path / "key").write_text("a secret")

    with OwnerProcesses().open_as(ME) as files:
        files.open(str(tmp_path / "out"))
        (tmp_path / "key").replace(tmp_path / "out")

        assert files.read(100, 0) == b"loss 2.5"


def test_the_collectors_own_files_and_memory_are_out_of_reach(tmp_path):
    with (tmp_path / "spool").open("w") as spool, pytest.raises(FileNotFoundError):
        read(ME, f"/proc/self/fd/{spool.fileno()}")
    assert read(ME, "/proc/self/environ") == b""


def test_a_file_system_that_hangs_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(owner_files, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(owner_files.FileOpener, "open", lambda *_: time.sleep(60))

    with pytest.raises(FilesUnavailableError, match="no answer"):
        read(ME, tmp_path)
