from datetime import UTC, datetime

import pytest

from ingest.collectors import poll_cycle
from ingest.collectors.messages import EvidenceGap, FollowedLog
from ingest.collectors.state import CollectorState, StateError
from ingest.feeds import deliveries
from ingest.models import Attempt, Feed, LogCursor, NodeEvent, Stream
from ingest.store import segments
from ingest.store.segments import read_all, read_raw_lines
from tests.ingest.collectors.wiring import reading

LOG = FollowedLog("home/alice/train.out", job="7")
CRASH = b'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nKeyError: 1\n'
RECORD = b"JobID|State|Start|End|NodeList\n7|FAILED|2026-03-02T10:00:00|2026-03-02T11:00:00|gpu-01\n"


def following(data, log=LOG, **options):
    return lambda cycle: cycle.follow(log, reading(data), **options)


def stored():
    return [b"".join(read_all(stream)) for stream in Stream.objects.filter(format="followed").order_by("pk")]


def numbered(count):
    return b"".join(b"line %d\n" % number for number in range(1, count + 1))


def test_only_new_bytes_are_sent_and_scanned(wire, monkeypatch):
    wire.run(following(numbered(300)))
    wire.sent_bytes = 0
    monkeypatch.setattr(deliveries, "read_all", None)

    wire.run(following(numbered(300) + CRASH))

    assert wire.sent_bytes < 600
    assert stored() == [numbered(300) + CRASH]
    root = Attempt.objects.get(job="7").diagnosis.answer.evidence[0]
    assert (root.text, root.line) == ("KeyError: 1", 303)


def test_every_line_opens_while_it_grows_and_it_ends_stored_as_an_upload_is(wire, cluster, send, monkeypatch):
    for module in (segments, segments):
        monkeypatch.setattr(module, "FRAME_BYTES", 128)
    monkeypatch.setattr(segments, "INLINE_BYTES", 200)
    whole = numbered(320)

    for end in range(130, len(whole), 130):
        wire.run(following(whole[:end]))
        stream = Stream.objects.get()
        lines = [next(read_raw_lines(stream, n, n, 99)).start for n in (1, stream.lines // 2, stream.lines)]
        assert lines == [whole[:end].splitlines()[n - 1] for n in (1, stream.lines // 2, stream.lines)]
    wire.run(following(whole, last=True))
    send(cluster, {"copy.out": whole})

    assert len({(stream.digest, stream.size, stream.lines, stream.head) for stream in Stream.objects.all()}) == 1
    assert LogCursor.objects.get().scanner_state is None


@pytest.mark.parametrize("second", [b"first\n", b"first\nother\n", b"first\nother\nand longer\n"])
def test_a_file_that_is_written_anew_does_not_lose_what_it_held(wire, second):
    wire.run(following(b"first\ntried\n"))
    wire.run(following(second))

    assert stored() == [b"first\ntried\n", second]


def test_what_is_collected_while_the_server_is_away_arrives_once_it_is_back(wire):
    wire.up = False
    wire.run(following(b"first attempt\n"))
    wire.run(following(b"second\n"))
    wire.up, wire.loses_answers = True, True
    wire.run(following(b"second\nattempt\n"))
    wire.loses_answers = False
    wire.run(lambda cycle: None)

    assert stored() == [b"first attempt\n", b"second\nattempt\n"]


def test_a_full_spool_holds_collecting_back_and_loses_nothing(wire):
    wire.up = False
    wire.run(following(b"one\n"), spool_bytes=1)
    loop = wire.run(following(b"one\ntwo\n"), spool_bytes=1)
    assert "spool is full" in loop.errors[0]

    wire.up = True
    wire.run(following(b"one\ntwo\n"), spool_bytes=1)

    assert stored() == [b"one\ntwo\n"]


def test_a_large_file_takes_several_rounds(wire, monkeypatch):
    monkeypatch.setattr(poll_cycle, "CYCLE_BYTES", 1000)

    wire.run(following(numbered(400), last=True))

    assert stored() == [numbered(400)]


def test_a_server_restored_from_a_backup_gets_the_log_again(wire):
    wire.run(following(b"one\n"))
    Stream.objects.all().delete()

    wire.run(following(b"one\ntwo\n"))

    assert stored() == [b"one\ntwo\n"]


def test_a_collector_that_has_lost_its_state_stores_nothing_twice(wire):
    wire.run(following(b"one\n"))
    (wire.folder / "slurm.sqlite3").unlink()

    wire.run(following(b"one\ntwo\n"))

    assert stored() == [b"one\ntwo\n"]


def test_a_round_that_fails_keeps_its_place_and_shows_on_the_feed(wire):
    def failing(cycle):
        cycle.follow(LOG, reading(b"one\n"))
        raise OSError("Stale file handle")

    wire.run(failing)
    assert "Stale file handle" in Feed.objects.get().errors[0]
    wire.run(following(b"one\n"))

    assert (stored(), Feed.objects.get().errors) == ([b"one\n"], [])


def test_a_file_named_for_another_job_stays_with_its_own(wire):
    wire.run(following(CRASH, FollowedLog("slurm-7.out", job="8")))
    wire.run(lambda cycle: cycle.report("sacct.txt", RECORD))

    assert Stream.objects.get(format="followed").job.scheduler_id == "8"


def test_a_file_that_could_not_be_read_is_missing_coverage_until_it_can(wire):
    def coverage():
        return {one.source: one for one in Attempt.objects.get().diagnosis.answer.coverage}["job"]

    start = datetime(2026, 3, 2, 10, tzinfo=UTC)
    wire.run(lambda cycle: cycle.report("sacct.txt", RECORD))
    wire.run(lambda cycle: cycle.gap(EvidenceGap("7", "/home/alice/train.out", "Permission denied.", start)))
    assert (coverage().status, coverage().detail) == ("missing", "/home/alice/train.out: Permission denied.")

    wire.run(lambda cycle: (cycle.gap(EvidenceGap("7", "/home/alice/train.out", "", start)), following(CRASH)(cycle)))
    assert coverage().status == "present"


def test_a_line_added_to_a_nodes_log_rediagnoses_the_job_that_ran_there(wire):
    kernel = FollowedLog("gpu-01/kernel.log", node="gpu-01")
    line = b"2026-03-02T10:59:50+00:00 gpu-01 kernel: NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus.\n"
    wire.run(lambda cycle: cycle.report("sacct.txt", RECORD))
    wire.run(lambda cycle: cycle.append(kernel, b"2026-03-02T10:00:00+00:00 gpu-01 kernel: eth0: renamed\n"))

    wire.run(lambda cycle: cycle.append(kernel, line))

    assert (Attempt.objects.get().sub_domain, NodeEvent.objects.first().line) == ("hardware", 2)


def test_two_collectors_cannot_share_their_state(tmp_path):
    first = CollectorState(tmp_path / "state")

    with pytest.raises(StateError, match="Another collector"):
        CollectorState(tmp_path / "state")
    first.close()
    assert (tmp_path / "state").stat().st_mode & 0o077 == 0


def test_a_log_that_crashes_the_scanner_does_not_hold_up_the_others(wire, monkeypatch):
    scan = deliveries._scan
    monkeypatch.setattr("celery.app.autoretry.get_exponential_backoff_interval", lambda **_: 0)
    monkeypatch.setattr(deliveries, "_scan", lambda *given: 1 / 0 if given[2] == b"odd\n" else scan(*given))

    wire.run(lambda cycle: (following(b"odd\n")(cycle), following(CRASH, FollowedLog("other.out", "8"))(cycle)))

    assert (stored(), Attempt.objects.get(job="8").sub_domain) == ([CRASH], "application")
    assert "Firstfault failed on it after 0 bytes" in str(Attempt.objects.get(job="7").diagnosis.body["coverage"])


def test_a_worker_that_stops_between_saving_and_asking_for_the_diagnosis_loses_nothing(wire, monkeypatch):
    outcomes = iter([OSError("stopped")])
    request = deliveries.request_diagnoses

    def stopping_once(*given):
        for error in outcomes:
            raise error
        request(*given)

    monkeypatch.setattr("celery.app.autoretry.get_exponential_backoff_interval", lambda **_: 0)
    monkeypatch.setattr(deliveries, "request_diagnoses", stopping_once)

    wire.run(following(CRASH))

    assert (stored(), Attempt.objects.get().sub_domain) == ([CRASH], "application")


def test_many_reports_are_sent_in_several_loads(wire, monkeypatch):
    monkeypatch.setattr(poll_cycle, "MAX_FILE_BYTES", len(RECORD) + 1)

    wire.run(lambda cycle: [cycle.report(f"{job}.txt", RECORD.replace(b"7", job.encode())) for job in "123"])

    assert (Feed.objects.get().uploads.count(), Attempt.objects.count()) == (3, 3)
