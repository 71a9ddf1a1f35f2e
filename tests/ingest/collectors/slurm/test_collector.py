import os
from datetime import timedelta
from itertools import pairwise

import pytest
from msgspec import structs

from ingest.collectors.slurm.accounting import SlurmAccounting
from ingest.collectors.slurm.collector import SlurmCollector
from ingest.collectors.slurm.outputs import output_paths
from ingest.collectors.slurm.owner_files import OwnerProcesses
from ingest.models import Association, AssociationList, Attempt, Feed, Node, Stream, Upload, UploadFile
from ingest.readers.results import FileKind
from ingest.store.segments import read_all
from reliability.models import Incident, Outage
from tests.attribution.ranks.recorders import flight_files
from tests.attribution.ranks.simulator import Training
from tests.ingest.collectors.slurm.replay import SCENES


def coverage(job):
    answer = Attempt.objects.filter(job=job).latest("number").diagnosis.answer
    return next(one for one in answer.coverage if one.source == "job")


def output(job):
    return [
        b"".join(read_all(stream)).decode() for stream in Stream.objects.filter(job__scheduler_id=job).order_by("pk")
    ]


def test_a_node_that_goes_down_and_a_crash_after_the_requeue_are_two_incidents(slurm):
    for scene in SCENES:
        slurm.show(scene).collect()

    first, second = Attempt.objects.filter(job="1").order_by("number")
    assert (first.state, first.sub_domain, first.diagnosis.answer.nodes) == ("NODE_FAIL", "hardware", ("gpu-003",))
    assert (second.state, second.sub_domain, second.diagnosis.answer.ranks) == ("FAILED", "application", (1,))
    assert [step.id for step in second.record.steps] == ["batch", "0"]
    assert sorted(Incident.objects.live().values_list("kind", "attempt_count", "outage_count")) == [
        ("job", 1, 0),
        ("node", 1, 1),
    ]
    assert not UploadFile.objects.exclude(reason="", warnings=[]).exists()


def test_the_log_that_a_requeue_overwrites_is_kept_with_its_attempt(slurm):
    for scene in SCENES:
        slurm.show(scene).collect()

    assert output("1") == [SCENES[scene]["files"]["slurm-1.out"][1] for scene in ("node down", "ended")]
    owners = [
        stream.output_ranges.get().attempt.number
        for stream in Stream.objects.filter(job__scheduler_id="1").order_by("pk")
    ]
    assert owners == [1, 2]


def test_a_log_that_a_requeue_appended_to_is_split_even_if_it_is_first_read_afterwards(slurm, monkeypatch):
    (_, first), (written, second) = (SCENES[scene]["files"]["slurm-1.out"] for scene in ("node down", "ended"))
    monkeypatch.setitem(SCENES["ended"]["files"], "slurm-1.out", [written, first + second])

    slurm.show("ended").collect()

    ranges = Stream.objects.get(job__scheduler_id="1").output_ranges
    assert sorted(ranges.values_list("attempt__number", flat=True)) == [1, 2]


@pytest.mark.parametrize("scene", ["node down", "ended"])
def test_a_job_that_is_first_seen_as_a_stub_keeps_its_output_and_is_not_read_as_root(slurm, monkeypatch, scene):
    def as_stub(accounting, cells):
        row = read_row(accounting, cells)
        row.cells.update(JobName="allocation", Partition="", Timelimit="", WorkDir="", SubmitLine="")
        return structs.replace(row, uid=0, gid=0)

    read_row = SlurmAccounting._row
    with monkeypatch.context() as patch:
        patch.setattr(SlurmAccounting, "_row", as_stub)
        patch.setattr(OwnerProcesses, "open_as", lambda _, owner: pytest.fail(f"It reads as {owner}."))
        slurm.show(scene).collect()
    slurm.wait(5).collect()

    assert output("1") == [SCENES[scene]["files"]["slurm-1.out"][1]]


def test_nodes_outages_and_maintenance_arrive(slurm):
    slurm.show("node down").collect()
    assert Outage.objects.get().end is None

    slurm.show("ended").collect()

    assert list(Node.objects.values_list("gpus", flat=True)) == [2] * 4
    outages = Outage.objects.exclude(end=None).order_by("start").values_list("node__name", "kind", "reason")
    assert list(outages) == [("gpu-003", "fault", "Not responding"), ("gpu-004", "planned", "firmware")]


def test_output_is_found_where_slurm_put_it_under_any_pattern(slurm):
    slurm.show("ended").collect()

    followed = {path.rpartition("/")[2] for path in Stream.objects.exclude(job=None).values_list("path", flat=True)}
    assert followed == {name for name, (_, text) in SCENES["ended"]["files"].items() if text}
    assert (output("3_0"), output("3_1")) == (["task 0\n"], ["task 1\n"])


def test_a_job_that_the_controller_has_forgotten_is_found_by_its_command_line(slurm):
    slurm.show("ended").answers["squeue"] = ""

    slurm.collect()

    assert (output("2"), output("3_1"), output("4")) == (["p\n"], ["task 1\n"], ["plain\n"])


def test_a_jobs_name_cannot_forge_a_row_that_root_owns(slurm):
    rows = SlurmAccounting(slurm.show("ended").run).between(0, 1, steps=False)

    assert "\n1\x1f1\x1f0\x1f0\x1f1~" in slurm.answers["--allocations"]
    assert [(row.uid, row.state) for row in rows if row.job == "1"] == [
        (os.getuid(), "NODE_FAIL"),
        (os.getuid(), "FAILED"),
    ]


def test_newer_fields_are_asked_for_only_where_they_exist(slurm):
    SlurmAccounting(slurm.show("training").run).between(0, None, steps=False)
    assert not any("FailedNode" in word or "StdOut" in word for word in slurm.asked[-1])

    slurm.answers["--helpformat"] += "FailedNode StdErr StdOut\n"
    cells = slurm.answers["--allocations"].split("\x1f")
    cells[-1:-1], cells[13:13] = ["logs/%x-%j.out", ""], ["gpu-002"]
    slurm.answers["--allocations"] = "\x1f".join(cells)
    [row] = SlurmAccounting(slurm.run).between(0, None, steps=False)

    assert (row.cells["FailedNode"], row.cells["User"]) == ("gpu-002", "alice")
    assert [one.path for one in output_paths(row, None)] == [f"{slurm.folder}/logs/pretrain-1.out"]


def test_nothing_is_sent_twice_and_the_controller_is_left_alone(slurm):
    slurm.show("training").collect()
    uploads, slurm.asked = Upload.objects.count(), []

    slurm.wait(10).collect()

    assert Upload.objects.count() == uploads
    assert [words[0] for words in slurm.asked if words[0] in ("squeue", "sacct")] == ["sacct", "sacct"]


def test_history_is_read_in_slices_newest_first_and_only_once(slurm):
    since = slurm.show("ended").wait(86400).wire.now - timedelta(days=2)

    slurm.collect(since=since)
    slices = [[word[-19:] for word in words if "time=2" in word] for words in slurm.asked if words[0] == "sacct"]
    slices, slurm.asked = [window for window in slices if len(window) == 2], []
    slurm.collect(since=since + timedelta(seconds=1))

    assert len(slices) == 8
    assert all(older[1] == newer[0] for newer, older in pairwise(slices))
    assert (Attempt.objects.count(), output("3_0")) == (8, ["task 0\n"])
    assert not any("--endtime=2" in word for words in slurm.asked for word in words)


def test_what_ended_while_the_collector_was_stopped_is_caught_up(slurm):
    slurm.show("training").collect()

    slurm.show("ended").wait(86400).collect()

    assert list(Attempt.objects.filter(job="1").order_by("number").values_list("state", flat=True)) == [
        "NODE_FAIL",
        "FAILED",
    ]
    assert output("3_0") == ["task 0\n"]


def test_logs_and_nodes_are_still_sent_while_accounting_is_down(slurm):
    slurm.show("training").collect()
    slurm.failing = {"sacct", "sacctmgr"}

    slurm.show("node down").collect()

    assert output("1") == [SCENES["node down"]["files"]["slurm-1.out"][1]]
    assert Outage.objects.get().node.name == "gpu-003"
    assert "sacct failed with status 1: Connection refused" in Feed.objects.get().errors


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.unlink(), "It does not exist."),
        (lambda path: (path.unlink(), os.mkfifo(path)), "It is not a regular file."),
        (lambda path: (path.unlink(), path.symlink_to(path)), "Too many levels of symbolic links."),
        (lambda path: os.utime(path, (1, 1)), "It was last written before this attempt began."),
    ],
    ids=["gone", "pipe", "loop", "an earlier job's"],
)
def test_output_that_cannot_be_had_is_missing_coverage(slurm, spoil, reason):
    slurm.show("ended")
    spoil(slurm.folder / "slurm-3_0.out")

    slurm.collect()

    assert (coverage("3_0").status, coverage("3_0").detail) == ("missing", f"{slurm.folder}/slurm-3_0.out: {reason}")


@pytest.mark.parametrize("folder", ["work", "run-4"])
def test_a_file_that_a_later_job_has_overwritten_is_not_taken_for_this_ones(slurm, folder):
    slurm.folder /= folder
    slurm.show("ended").wait(300).write("plain%j.out", "another job's\n")

    slurm.collect()

    assert (output("4"), "after the job ended" in coverage("4").detail) == ([], True)


def test_a_sites_globs_add_each_ranks_log_but_no_link_and_no_forged_record(slurm):
    slurm.show("training")
    slurm.write("logs/1/rank0.log", "zero\n")
    slurm.write("logs/11/rank0.log", "another job's\n")
    (slurm.folder / "logs/1/rank1.log").symlink_to(slurm.write("key", "secret\n"))
    slurm.write("dumps/1/slurm-9.out", "a dump\n")
    slurm.write("dumps/1/sacct.txt", "JobID|State\n9|FAILED\n")

    slurm.collect(log_globs=["logs/%j/rank%t.log"], dump_globs=["dumps/%j/*"])

    assert sorted(output("1"))[-2:] == ["a dump\n", "zero\n"]
    assert (len(output("1")), Attempt.objects.get().job) == (3, "1")


def test_flight_recorder_dumps_reach_their_job_once(slurm):
    training = Training(tensor=2, data=2, stages=1)
    training.breaks(2, "dead")
    training.run()
    slurm.show("training")
    for name, dump in flight_files(training, folder="dumps/1").items():
        slurm.write(name, dump)

    for _ in range(2):
        slurm.collect(dump_globs=["dumps/%j/*"])

    assert Stream.objects.filter(job__scheduler_id="1", kind=FileKind.DUMP).count() == 3
    assert Upload.objects.filter(files__kind=FileKind.DUMP).distinct().count() == 1


def test_a_dump_that_was_read_in_a_cycle_that_failed_is_sent_in_the_next(slurm):
    training = Training(tensor=2, data=1, stages=1)
    training.run()
    slurm.show("training")
    for name, dump in flight_files(training, folder="dumps/1").items():
        slurm.write(name, dump)
    collector = SlurmCollector(slurm.run, dump_globs=["dumps/%j/*"])

    def finds_the_disk_full(cycle):
        collector(cycle)
        raise OSError("No space left on device")

    slurm.wire.run(finds_the_disk_full)
    slurm.wire.run(collector)

    assert Stream.objects.filter(job__scheduler_id="1", kind=FileKind.DUMP).count() == 2


def test_history_waits_while_the_server_is_behind(slurm):
    collector = SlurmCollector(slurm.show("ended").wait(86400).run, slurm.wire.now - timedelta(days=2))

    def collect(cycle):
        cycle.server_is_busy = True
        collector(cycle)

    slurm.wire.run(collect)

    assert not any("--endtime=2" in word for words in slurm.asked for word in words)


def test_a_running_jobs_log_waits_for_a_busy_server_but_not_once_a_requeue_threatens_it(slurm):
    collector = SlurmCollector(slurm.run)

    def collect(cycle):
        cycle.server_is_busy = True
        collector(cycle)

    slurm.show("training").wire.run(collect)
    assert output("1") == []

    slurm.show("node down").wire.run(collect)
    assert output("1") == [SCENES["node down"]["files"]["slurm-1.out"][1]]


def test_associations_are_sent_when_they_change_and_renewed_before_they_expire(slurm):
    slurm.show("training").collect()
    assert {("alice", "llm"), ("bob", "vision")} < set(Association.objects.values_list("user", "account"))
    assert any("cluster=lab" in arguments for arguments in slurm.asked)

    slurm.answers["associations"] = slurm.answers["associations"].replace("lab|llm|alice\n", "")
    slurm.wait(1).collect()
    assert not Association.objects.filter(user="alice")
    first = AssociationList.objects.get()

    slurm.wait(1).collect()
    assert AssociationList.objects.get().sent_at == first.sent_at
    slurm.wait(6 * 3600).collect()
    assert AssociationList.objects.get().expires_at > first.expires_at
