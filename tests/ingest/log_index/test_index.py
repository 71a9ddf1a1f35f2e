import random
from datetime import timedelta

import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from attribution.masking import sanitize
from ingest.clusters import delete_cluster
from ingest.collectors.messages import FollowedLog
from ingest.log_index import building, lookup
from ingest.models import IndexShard, OutboxEntry, Postings, Segment, Stream
from ingest.outbox.entries import enqueue
from ingest.store import lines, segments
from ingest.store.backends import segment_name
from ingest.store.deletion import drop_bytes
from reliability.search import logs
from tests.ingest.collectors.wiring import reading
from tests.ingest.log_index.searching import found, index_everything
from tests.ingest.sending import run_periodic_tasks
from tests.webapp.pages.evidence import traceback
from tests.webapp.people import with_token

SECRET = "hf_" + "Zq7" * 10
ODD_LINES = [
    "\x1b[1mNee\x1b[0mdle at 0x7F3A9c00",
    "ОШИБКА: Straße 显存不足",
    f"export HF_TOKEN={SECRET}",
    "pass\u202eword=hunter2hunter2",
    " 10%\r 20%\rneedle (a|b) [*]\r",
    "x" * 200 + " a needle beyond two frames",
    "",
]


def simulated(seed, count):
    rng = random.Random(seed)
    steps = (f"step {rng.randrange(10**9)} at {rng.getrandbits(48):x}" for _ in range(count))
    return "\n".join(rng.choice(ODD_LINES) if rng.random() < 0.1 else step for step in steps)


def read_by(monkeypatch, search):
    """The lines that the search has to read."""
    read = []
    with monkeypatch.context() as patch:
        patch.setattr(logs, "read_blocks", lambda _, numbers, *rest, **more: read.extend(numbers) or ())
        search()
    return read


@pytest.fixture
def small_frames(monkeypatch):
    monkeypatch.setattr(segments, "FRAME_BYTES", 80)
    monkeypatch.setattr(segments, "FRAMES_PER_SEGMENT", 16)
    monkeypatch.setattr(lookup, "FIRST_SHARDS", 1)
    monkeypatch.setattr(lookup, "STREAMS_PER_BATCH", 2)


def test_a_search_finds_just_what_reading_every_line_does_with_the_index_or_without(
    cluster, send, small_frames, monkeypatch
):
    files = {f"slurm-{job}.out": traceback("KeyError: 1") + simulated(job, 170) for job in (1, 2)}
    files |= {f"slurm-{job}.out": f"needle {job}" for job in (3, 4, 5)}
    send(cluster, files)
    shown = [
        (path, number, sanitize(line).casefold())
        for path in Stream.objects.order_by("-pk").values_list("path", flat=True)
        for number, line in enumerate(files[path].split("\n"), 1)
    ]
    rng = random.Random(1)
    texts = [line[(at := rng.randrange(8)) : at + rng.randrange(3, 20)] for *_, line in rng.sample(shown, 6)]
    texts += ["NEEDLE", "0X7f3a9C", "ошибка", "STRASSE", "显存", "(a|b) [*]", "20% n", "|", "two frames", "[masked]"]
    texts += ["hf_Zq", "hunter2", "needle 4", files["slurm-2.out"][-9:]]

    def check():
        for text in filter(str.strip, texts):
            assert found(cluster, text) == [(path, n) for path, n, line in shown if text.casefold() in line], text
        assert found(cluster, "two frames", limit=1) == found(cluster, "two frames")
        assert found(cluster, "显存", seconds=-1) == found(cluster, "显存")

    check()
    index_everything(cluster)
    assert IndexShard.objects.count() > 1
    check()
    assert read_by(monkeypatch, lambda: found(cluster, "no such string")) == []
    assert 0 < len(read_by(monkeypatch, lambda: found(cluster, "needle 4"))) <= 3


def test_a_right_guess_at_a_secret_costs_no_more_than_a_wrong_one(cluster, send, monkeypatch):
    send(cluster, {"slurm-1.out": f"export HF_TOKEN={SECRET}\n"})
    index_everything(cluster)

    for guess in (SECRET[:12], "TOKEN=hf_Z", "TOKEN=hf_a"):
        assert read_by(monkeypatch, lambda guess=guess: found(cluster, guess)) == []


def test_a_limited_reader_finds_no_secret_in_the_small_logs_that_are_read_whatever_the_index_says(cluster, send):
    send(cluster, {"slurm-1.out": f"export HF_TOKEN={SECRET}\n", "slurm-2.out": "export HF_HOME=/cache\n"})
    index_everything(cluster)

    assert found(cluster, SECRET[:12], limited=True) == []
    assert sorted(found(cluster, "export HF_", limited=True)) == [("slurm-1.out", 1), ("slurm-2.out", 1)]


def test_a_growing_log_is_found_at_each_moment_and_no_line_twice(wire, cluster, small_frames, monkeypatch):
    monkeypatch.setattr(segments, "INLINE_BYTES", 200)
    whole = b"".join(b"line %d has a needle\n" % number for number in range(1, 100))

    for end in (150, 395, 1290, 1400, len(whole)):
        wire.run(lambda cycle, end=end: cycle.follow(FollowedLog("train.out", job="7"), reading(whole[:end])))
        index_everything(cluster)
        stored = whole[: Stream.objects.get().size]
        assert [line for _, line in found(cluster, "a needle")] == list(range(1, stored.count(b"a needle") + 1))
    assert found(cluster, "line 60 has") == [("train.out", 60)]


def test_a_string_is_found_anywhere_in_a_line_of_any_length(cluster, send, small_frames, monkeypatch):
    monkeypatch.setattr(lines, "_MAX_PIECE_BYTES", 300)
    send(cluster, {"slurm-1.out": traceback("KeyError: 1") + " ".join(map(str, range(400))) + "\nend\n"})
    index_everything(cluster)

    for text in (" ".join(map(str, range(100, 300))), "398 399", "9 "):
        assert found(cluster, text) == [("slurm-1.out", 5)]


def test_what_is_indexed_during_a_search_is_not_missed(cluster, send, monkeypatch):
    send(cluster, {"slurm-1.out": "first\n"})
    index_everything(cluster)
    send(cluster, {"slurm-2.out": "a needle\n"})
    ask = lookup._Answers.ask
    monkeypatch.setattr(lookup._Answers, "ask", lambda *given: (ask(*given), index_everything(cluster)))

    assert found(cluster, "needle") == [("slurm-2.out", 1)]
    assert (IndexShard.objects.count(), Segment.objects.filter(shard=None).count()) == (1, 0)
    assert found(cluster, "first") == [("slurm-1.out", 1)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda: Postings.objects.filter(part__gt=100).delete(),
        lambda: (IndexShard.objects.update(version="older"), Postings.objects.update(bitmap=b"other")),
    ],
)
def test_an_index_that_is_lost_or_outdated_hides_nothing_and_is_made_again(cluster, send, monkeypatch, damage):
    monkeypatch.setattr(building, "MIN_SEGMENTS", 1)
    send(cluster, {"slurm-1.out": "a needle\n"})
    run_periodic_tasks(15)
    before = IndexShard.objects.get()

    damage()

    assert found(cluster, "needle") == [("slurm-1.out", 1)]
    building.drop_stale_shards(cluster.pk)
    assert found(cluster, "needle") == [("slurm-1.out", 1)]
    run_periodic_tasks(15)
    assert Segment.objects.get().shard_id > before.pk


def test_the_index_goes_with_pruned_logs_and_with_its_cluster(cluster, send):
    send(cluster, {"slurm-1.out": "a needle in a longer log\n", "slurm-2.out": "needle\n"})
    index_everything(cluster)
    building.drop_stale_shards(cluster.pk)
    assert IndexShard.objects.exists()

    drop_bytes(Stream.objects.get(path="slurm-1.out"), [], timezone.now())

    assert found(cluster, "needle") == [("slurm-2.out", 1)]
    building.drop_stale_shards(cluster.pk)
    assert not Postings.objects.exists()
    index_everything(cluster)
    delete_cluster(cluster)
    assert IndexShard.objects.count() == Postings.objects.count() == 0


def test_a_lost_file_holds_up_neither_the_index_nor_a_search(cluster, send):
    send(cluster, {"slurm-1.out": "needle one\n", "slurm-2.out": "needle two\n"})
    default_storage.delete(segment_name(cluster.pk, Segment.objects.get(stream__path="slurm-2.out").sha256))
    index_everything(cluster)

    answer = with_token("viewer").get("/api/v1/search/?q=one").json()

    assert ([row["job"] for row in answer["results"]], answer["incomplete"]) == (["1"], True)


def test_indexing_waits_while_imports_do(cluster, send, monkeypatch):
    monkeypatch.setattr(building, "MIN_SEGMENTS", 1)
    send(cluster, {"slurm-1.out": "a needle\n"})
    enqueue("ingest.tasks.read_uploads", cluster.pk, [1])
    OutboxEntry.objects.update(due_at=timezone.now() - timedelta(seconds=5))

    building.index_in_spare_time(cluster.pk)

    assert not IndexShard.objects.exists()
