"""Getting heartbeats to the server, one request for all the ranks of a node."""

import hashlib
import json
import os
import shutil
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 8
MAX_BEATS = 128
ABANDONED_AFTER_SECONDS = 3600

Beat = dict[str, Any]
Reply = dict[str, Any]


class HeartbeatClient:
    def __init__(self, url: str, token: str) -> None:
        self._url, self.token = url.rstrip("/") + "/api/v1", token

    def send(self, beats: list[Beat]) -> Reply:
        """Each beat says when it was `made` on this node's clock. The server is told only how long ago that was."""
        now = time.monotonic()
        aged = [{**beat, "delay": max(0.0, round(now - beat["made"], 3))} for beat in beats]
        status = self.post("heartbeats", {"beats": aged})
        return {"status": status, "received": {beat["process"]: beat["serial"] for beat in beats}}

    def post(self, route: str, message: dict[str, Any]) -> Any:
        body = json.dumps(message, separators=(",", ":")).encode()
        request = urllib.request.Request(f"{self._url}/{route}/", body, {"Content-Type": "application/json"})
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as answer:
                return json.loads(answer.read(2**20) or "null")
        except urllib.error.HTTPError as refusal:
            raise OSError(f"the server said {refusal.code}: {refusal.read(300).decode(errors='replace')}") from None


def server_from_environment() -> HeartbeatClient:
    url, token = os.environ.get("FIRSTFAULT_SERVER"), os.environ.get("FIRSTFAULT_PROBE_TOKEN")
    if not token and (file := os.environ.get("FIRSTFAULT_PROBE_TOKEN_FILE")):
        token = Path(file).read_text()
    if not (url and token):
        raise LookupError("set FIRSTFAULT_SERVER and FIRSTFAULT_PROBE_TOKEN")
    if not url.startswith(("http://", "https://")):
        raise ValueError("FIRSTFAULT_SERVER must begin with http:// or https://")
    return HeartbeatClient(url, token.strip())


class Mailbox:
    """A folder in the node's memory. Whichever rank comes first sends for all, so none depends on another's health."""

    def __init__(self, token: str, node: str, rank: int) -> None:
        parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
        name = hashlib.sha256(f"{token} {node} {os.getuid()}".encode()).hexdigest()[:16]
        self._folder, self._rank = Path(parent, f"firstfault-probe-{name}"), rank

    def leave(self, beat: Beat) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if self._folder.lstat().st_uid != os.getuid():
            raise PermissionError(f"{self._folder} is another user's")
        self._write(f"beat-{self._rank}", beat)

    def take_turn(self, turn: int) -> bool:
        try:
            (self._folder / f"turn-{turn}").touch(exist_ok=False)
        except FileExistsError:
            return False
        for old in self._folder.glob("turn-*"):
            if old.name != f"turn-{turn}":
                old.unlink(missing_ok=True)
        return True

    def collect(self) -> list[Beat]:
        """Take the waiting heartbeats out of the folder. One that then gets lost is replaced by the next."""
        beats = []
        for path in sorted(self._folder.glob("beat-*"))[:MAX_BEATS]:
            with suppress(FileNotFoundError):
                beats.append(json.loads(path.read_bytes()))
                path.unlink()
        return beats

    def share(self, reply: Reply) -> None:
        with suppress(OSError):  # a rank that has ended may have taken the folder away
            self._write("reply", reply)

    def reply(self) -> Reply:
        with suppress(OSError):
            return dict(json.loads((self._folder / "reply").read_bytes()))
        return {}

    def clear(self) -> None:
        """The ranks that go on make the folder again."""
        with suppress(OSError):
            for path in (
                path for name in (f"beat-{self._rank}", "reply", "turn-*") for path in self._folder.glob(name)
            ):
                path.unlink(missing_ok=True)
            self._folder.rmdir()

    def clear_abandoned(self) -> None:
        """Jobs that were killed leave their folders behind."""
        for folder in self._folder.parent.glob("firstfault-probe-" + "[0-9a-f]" * 16):
            with suppress(OSError):
                status = folder.lstat()
                if status.st_uid == os.getuid() and time.time() - status.st_mtime > ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(folder)

    def _write(self, name: str, content: dict[str, Any]) -> None:
        draft = self._folder / f"draft-{self._rank}"
        draft.write_text(json.dumps(content, separators=(",", ":")))
        draft.replace(self._folder / name)
