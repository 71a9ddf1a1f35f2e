"""A collector's state file outlives an upgrade, so what an earlier release wrote in it must still be read."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import msgspec
import pytest
import zstandard

from ingest.collectors.kubernetes.containers import ContainerRun
from ingest.collectors.messages import FollowedLog
from ingest.collectors.poll_cycle import PollCycle
from ingest.collectors.state import CollectorState
from tests.ingest.collectors.wiring import reading

NOW = datetime(2026, 3, 2, tzinfo=UTC)
KEY, LOG = "d9146ac37f8cbd5dd5e194c370da632a", {"path": "slurm-7.out", "job": "7"}


@pytest.fixture
def state(tmp_path):
    """As release 0.1.0 left it, after it had read the line `one` and before it had delivered that line."""
    position = {"key": KEY, "log": LOG, "offset": 4, "witness": "0a6b1d5640dbbbf8392c15b701189002"}
    batch = {"pieces": [{"key": KEY, "log": LOG, "offset": 0, "data": b"one\n", "read_at": NOW}]}
    packed = zstandard.compress(msgspec.msgpack.encode(batch))
    with closing(sqlite3.connect(tmp_path / "state")) as database, database:
        database.execute("CREATE TABLE places (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID")
        database.execute("CREATE TABLE spool (id INTEGER PRIMARY KEY, size INTEGER NOT NULL, load BLOB NOT NULL)")
        database.execute("INSERT INTO places VALUES (?, ?)", ["log:7\n\nslurm-7.out", msgspec.json.encode(position)])
        database.execute("INSERT INTO spool VALUES (1, ?, ?)", [len(packed), packed])
    with closing(CollectorState(tmp_path / "state")) as state:
        yield state


def test_what_an_earlier_release_spooled_is_still_there(state):
    (chunk,) = state.oldest().batch.pieces

    assert (chunk.key, chunk.log.job, chunk.data) == (KEY, "7", b"one\n")


@pytest.mark.parametrize(("content", "sent"), [(b"one\ntwo\n", (4, b"two\n")), (b"new\ntwo\n", (0, b"new\ntwo\n"))])
def test_a_log_is_read_on_from_an_earlier_releases_position_unless_it_was_rewritten(state, content, sent):
    cycle = PollCycle(state, NOW)

    cycle.follow(FollowedLog(**LOG), reading(content))

    assert [(chunk.offset, chunk.data) for chunk in cycle.batch.pieces] == [sent]


def test_a_container_run_keeps_the_messages_that_an_earlier_release_stored(state):
    stored = {"pod": "p", "pod_uid": "u", "container": "c", "number": 0, "slot": "", "node": "n", "gpus": 1}
    state.put("run", stored | {"start": NOW, "told": ["OOM"], "exit": {"at": NOW, "state": "FAILED", "said": "OOM"}})

    run = state.get("run", ContainerRun)

    assert (run.sent_messages, run.exit.message) == (("OOM",), "OOM")
