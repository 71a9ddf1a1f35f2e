from datetime import timedelta
from pathlib import Path

import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from ingest.models import Attempt, OutboxEntry, Stream
from ingest.outbox.inline import run_due_tasks
from ingest.store import segments
from ingest.store.segments import read_all
from tests.webapp.pages.evidence import traceback

START = "".join(f"loading shard {number}\n" for number in range(40))
GROWN = START + traceback("KeyError: 'labels'")


@pytest.fixture(autouse=True)
def _small_segments(monkeypatch):
    monkeypatch.setattr(segments, "FRAME_BYTES", 150)
    monkeypatch.setattr(segments, "FRAMES_PER_SEGMENT", 2)


def results(send, cluster, *versions):
    return [send(cluster, {"slurm-7.out": text}).files.get().result for text in versions]


def test_a_log_that_has_grown_extends_its_stream_and_its_attempt_is_diagnosed_again(send, cluster):
    assert results(send, cluster, START, GROWN) == ["new", "extended"]

    assert b"".join(read_all(Stream.objects.get())) == GROWN.encode()
    assert (Attempt.objects.get().sub_domain, Attempt.objects.get().diagnoses.count()) == ("application", 2)


def test_an_older_copy_that_arrives_late_takes_nothing_away(send, cluster):
    assert results(send, cluster, GROWN, START, START[:20]) == ["new", "unchanged", "unchanged"]

    assert b"".join(read_all(Stream.objects.get())) == GROWN.encode()


def test_other_content_under_the_same_path_is_kept_beside_the_first(send, cluster):
    assert results(send, cluster, START + "saved\n", GROWN) == ["new", "new"]

    kept = [b"".join(read_all(stream)).decode() for stream in Stream.objects.order_by("generation")]
    assert kept == [START + "saved\n", GROWN]


def test_the_old_end_of_a_grown_log_is_deleted_later_and_nothing_else_is(send, cluster):
    results(send, cluster, START, GROWN, GROWN[:-9])

    OutboxEntry.objects.update(due_at=timezone.now() - timedelta(seconds=1))
    run_due_tasks()

    stored = {path.stem for path in Path(default_storage.location).rglob("*") if path.is_file()}
    assert stored == set(Stream.objects.get().segments.values_list("sha256", flat=True))
