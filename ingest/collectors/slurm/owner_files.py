"""Access to a job's files with no more rights than the job's owner has.

The files are opened in a forked process, so a file system that hangs holds up only that process. As root, the process
takes the owner's identity. The kernel or the file server then decides at the moment of opening, with every link,
folder, ACL and root squash in force. Without root, the process takes the safe side: the open file must belong to the
owner, in folders that surely let the owner through.
"""

import errno
import glob
import os
import pwd
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
from msgspec import Struct

MAX_GLOB_MATCHES = 20_000
OWNER_ACCESS_UNKNOWN = "The collector does not run as root, and cannot tell that the job's owner may read it."
_ACLS = {"system.posix_acl_access", "system.nfs4_acl", "system.gpfs_acl"}

TIMEOUT_SECONDS = 10.0
Reply = TypeVar("Reply")


class FilesUnavailableError(Exception):
    """None of this owner's files can be read for now."""


class JobOwner(Struct, frozen=True):
    uid: int
    gid: int


class FileState(Struct, frozen=True):
    inode: int
    size: int
    written_at: float


class OwnerFiles:
    """The methods of `FileOpener`, called in the forked process. They raise OSError with a readable cause."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def glob(self, pattern: str) -> list[str]:
        return [os.fsdecode(path) for path in self._call(list[bytes], "glob", os.fsencode(pattern))]

    def open(self, path: str) -> FileState:
        return self._call(FileState, "open", os.fsencode(path))

    def read(self, size: int, offset: int) -> bytes:
        return self._call(bytes, "read", size, offset)

    def _call(self, kind: type[Reply], *request: object) -> Reply:
        try:
            self._pipe.send_bytes(msgspec.msgpack.encode(request))
            if not self._pipe.poll(TIMEOUT_SECONDS):
                raise FilesUnavailableError(f"The file system gave no answer in {TIMEOUT_SECONDS:.0f} seconds.")
            failed, reply = msgspec.msgpack.decode(self._pipe.recv_bytes())
        except (OSError, EOFError) as error:
            raise FilesUnavailableError("The process that reads the owner's files has died.") from error
        if failed:
            raise OSError(*reply)
        return msgspec.convert(reply, kind)


class OwnerProcesses:
    def __init__(self) -> None:
        self._stuck: dict[JobOwner, int] = {}  # processes that a hung file system keeps from dying

    @contextmanager
    def open_as(self, owner: JobOwner) -> Iterator[OwnerFiles]:
        self._stuck = {one: pid for one, pid in self._stuck.items() if not os.waitpid(pid, os.WNOHANG)[0]}
        if owner in self._stuck:
            raise FilesUnavailableError("The file system has still not answered.")
        ours, theirs = Pipe()
        if not (pid := os.fork()):
            _serve(owner, theirs)
        theirs.close()
        try:
            yield OwnerFiles(ours)
        except FilesUnavailableError:
            self._stuck[owner] = pid
            raise
        finally:
            ours.close()
            os.kill(pid, signal.SIGKILL)
            if owner not in self._stuck:
                os.waitpid(pid, 0)


class FileOpener:
    def __init__(self, owner: JobOwner) -> None:
        self._owner, self._groups = owner, _groups_of(owner)
        if os.geteuid() == 0:
            _become(owner.uid, self._groups)
        self._is_owner = os.geteuid() == owner.uid
        self._file, self._size = -1, 0

    def glob(self, pattern: str) -> list[str]:
        matches = islice(glob.iglob(pattern), MAX_GLOB_MATCHES)  # noqa: PTH207 (the pattern is absolute)
        return sorted(path for path in matches if self._may_list(path))

    def open(self, path: str) -> FileState:
        """Open the file that later reads are from, and close the one before. Raises OSError."""
        if self._file >= 0:
            os.close(self._file)
            self._file = -1
        # Opening a pipe or a device can disturb whoever uses it.
        _require_regular(Path(path).stat())
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            state = _require_regular(os.fstat(file))
            self._require_reachable(file, state)
        except OSError:
            os.close(file)
            raise
        self._file, self._size = file, state.st_size
        return FileState(state.st_ino, state.st_size, state.st_mtime)

    def read(self, size: int, offset: int) -> bytes:
        """Reads stop at the size that the file had when opened. That is 0 for this process's own files under /proc."""
        wanted, parts = max(0, min(size, self._size - offset)), []
        while wanted and (part := os.pread(self._file, wanted, offset)):
            parts.append(part)
            wanted, offset = wanted - len(part), offset + len(part)
        return b"".join(parts)

    def _require_reachable(self, file: int, state: os.stat_result) -> None:
        """The links under /proc lead to a file without passing through its folders."""
        real = Path(f"/proc/self/fd/{file}").readlink()
        if not os.path.samestat(real.stat(), state):
            raise OSError("It was replaced while it was being opened.")
        if self._is_owner:
            return
        owned = state.st_uid == self._owner.uid and state.st_mode & stat.S_IRUSR
        if not (owned and all(map(self._lets_owner_through, real.parents))):
            raise PermissionError(OWNER_ACCESS_UNKNOWN)

    def _lets_owner_through(self, folder: Path) -> bool:
        state = folder.lstat()
        if not stat.S_ISDIR(state.st_mode):
            return False
        if state.st_uid == self._owner.uid:
            return bool(state.st_mode & stat.S_IXUSR)
        allowed = state.st_mode & (stat.S_IXGRP if state.st_gid in self._groups else stat.S_IXOTH)
        return bool(allowed) and not _has_acl(folder)

    def _may_list(self, path: str) -> bool:
        """Others can often write to the folders that a site's glob covers, so a link there is not the job's."""
        try:
            state = os.lstat(path)
        except OSError:
            return False
        return stat.S_ISREG(state.st_mode) and (self._is_owner or state.st_uid == self._owner.uid)


def _serve(owner: JobOwner, pipe: Connection) -> NoReturn:
    try:
        # The collector's own files must not be within reach through /proc/self.
        os.closerange(0, pipe.fileno())
        os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        os.chdir("/")
        opener = None
        with suppress(EOFError):
            while True:
                request = msgspec.msgpack.decode(pipe.recv_bytes())
                try:
                    opener = opener or FileOpener(owner)
                    reply = False, _dispatch(opener, *request)
                except (OSError, ValueError) as error:
                    reply = True, (getattr(error, "errno", None) or 0, getattr(error, "strerror", None) or str(error))
                pipe.send_bytes(msgspec.msgpack.encode(reply))
                if opener is None:
                    break  # the change of identity failed half-way
    finally:
        os._exit(0)


def _dispatch(opener: FileOpener, call: str, *arguments: Any) -> Any:
    if call == "glob":
        return [os.fsencode(path) for path in opener.glob(os.fsdecode(arguments[0]))]
    return opener.open(os.fsdecode(arguments[0])) if call == "open" else opener.read(*arguments)


def _groups_of(owner: JobOwner) -> list[int]:
    """The owner's current groups, the primary one first.

    The owner may have left the group that an old job ran under.
    """
    try:
        user = pwd.getpwuid(owner.uid)
    except KeyError:
        return [owner.gid]
    return [user.pw_gid, *os.getgrouplist(user.pw_name, user.pw_gid)]


def _become(uid: int, groups: list[int]) -> None:
    """The real user stays root, so the owner can neither signal nor trace this process."""
    os.setgroups(sorted(set(groups)))
    os.setegid(groups[0])
    os.seteuid(uid)
    if uid and "CapEff:\t0000000000000000" not in Path("/proc/self/status").read_text():
        raise PermissionError("The collector keeps its capabilities when it changes user. Unset SecureBits.")


def _require_regular(state: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(state.st_mode):
        raise OSError("It is not a regular file.")
    return state


def _has_acl(path: Path) -> bool:
    try:
        return not _ACLS.isdisjoint(os.listxattr(path))
    except OSError as error:
        return error.errno != errno.ENOTSUP
