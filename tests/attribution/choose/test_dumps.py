"""What the dumps show is one event among the job's others."""

import subprocess
import sys
from datetime import UTC

import pytest

from attribution.attempt import AttemptRecord
from attribution.engine import diagnose
from attribution.enums import EvidenceRole, EvidenceSource, Outcome, SubDomain
from attribution.evidence import Evidence, Scan
from attribution.ranks.picture import RankProblem
from attribution.ranks.traces import GroupStatus, Liveness, StepTime, Trace
from attribution.render.markdown import as_markdown
from attribution.render.text import as_text
from tests.attribution.job import built_in_rules, cited, diagnose_files
from tests.attribution.ranks.recorders import flight_files, ras_json
from tests.attribution.ranks.simulator import Training


def hung(fault="host", ranks=(5,)):
    """Eight ranks, which hang a minute after the job's start."""
    training = Training(tensor=4, data=2, stages=1, steps=3)
    for rank in ranks:
        training.breaks(rank, fault, kinds="t")
    return training.run()


def with_dumps(job, files):
    (diagnosis,) = diagnose_files(job.files() | files)
    return diagnosis


@pytest.fixture
def timed_out(job):
    return job.on("gpu-[01-04]").ends("FAILED", at=12).times_out([0, 1, 2, 3], at=11)


def test_the_culprits_node_is_named_and_not_suspected(timed_out):
    diagnosis = with_dumps(timed_out, flight_files(hung()))

    assert (diagnosis.ranks, diagnosis.nodes, diagnosis.suspect_nodes) == ((5,), ("gpu-03",), ())
    assert diagnosis.evidence[0].file == "fr/nccl_trace_rank_5"
    assert cited(diagnosis, "collective.timeout").explained_by == 0


def test_culprits_on_every_node_are_still_named(job):
    training = Training(tensor=2, data=2, stages=1, steps=3)
    for rank in (0, 3):
        training.breaks(rank, "host", kinds="t")

    assert with_dumps(job.on("gpu-[01-02]"), flight_files(training.run())).ranks == (0, 3)


@pytest.mark.parametrize(("xid", "sub_domain"), [(79, SubDomain.HARDWARE), (31, SubDomain.APPLICATION)])
def test_an_earlier_xid_on_that_node_explains_it(timed_out, xid, sub_domain):
    diagnosis = with_dumps(timed_out.syslog("gpu-03", xid=xid, at=1), flight_files(hung("device")))

    assert (diagnosis.sub_domain, diagnosis.nodes, diagnosis.ranks) == (sub_domain, ("gpu-03",), (5,))
    stalled = cited(diagnosis, "hang.device_stalled")
    assert (stalled.role, stalled.explained_by) == (EvidenceRole.SYMPTOM, 0)


def test_a_lesser_fault_on_another_node_does_not(timed_out):
    diagnosis = with_dumps(timed_out.syslog("gpu-01", xid=31, at=1), flight_files(hung()))

    assert (diagnosis.cause, diagnosis.nodes) == ("hang_not_entered", ("gpu-03",))


def test_an_exception_on_the_culprit_is_the_root(timed_out):
    diagnosis = with_dumps(timed_out.prints(rank=5, error="KeyError: 'labels'"), flight_files(hung()))

    assert (diagnosis.sub_domain, cited(diagnosis, "hang.not_entered").role) == (
        SubDomain.APPLICATION,
        EvidenceRole.SYMPTOM,
    )


def test_the_rank_that_notices_a_mismatch_is_not_the_one_that_differs(job):
    job.on("gpu-[01-04]").prints(rank=4, error="RuntimeError: [pair.cc:456] op.preamble.length <= op.nbytes. 9 vs 4")

    assert with_dumps(job, flight_files(hung("shape"))).ranks == (5,)


def test_a_rank_that_timed_out_was_alive_although_its_dump_is_missing(timed_out):
    training = hung("dead")

    assert with_dumps(timed_out, flight_files(training)).ranks == (5,)
    assert with_dumps(timed_out.times_out(at=11), flight_files(training)).ranks == ()


@pytest.mark.parametrize(("minute", "sub_domain"), [(1.1, SubDomain.SCHEDULER), (60, SubDomain.UNATTRIBUTED)])
def test_a_job_that_was_stopped_had_hung_only_if_it_had_long_been_still(job, minute, sub_domain):
    diagnosis = with_dumps(job.on("gpu-[01-04]").ends("TIMEOUT", at=minute), flight_files(hung()))

    assert (diagnosis.outcome, diagnosis.sub_domain) == (Outcome.TIMEOUT, sub_domain)


def test_a_wait_that_training_outlived_is_no_hang(job):
    diagnosis = with_dumps(job.on("gpu-[01-04]").trains(until=30), flight_files(hung()))

    assert (diagnosis.ranks, diagnosis.rank_picture.hang) == ((), None)


def test_dumps_that_an_earlier_job_left_are_left_out(timed_out):
    diagnosis = with_dumps(timed_out, flight_files(hung(), skews=dict.fromkeys(range(8), -86400)))

    assert diagnosis.rank_picture is None
    assert diagnosis.notes[0].startswith("8 dumps are dated outside the job's run time")


def test_a_folder_for_each_node_says_where_the_ranks_ran(job):
    files = {f"gpu-0{int(name[-1]) // 2 + 1}/{name}": dump for name, dump in flight_files(hung()).items()}
    job.on("gpu-[01-04]", announced=False)

    assert with_dumps(job, files).nodes == ("gpu-03",)
    unplaced = with_dumps(job, flight_files(hung()))
    assert unplaced.nodes == ()
    assert "in Slurm's order, that was on gpu-03" in unplaced.notes[0]


def test_ras_shows_that_the_rank_with_no_dump_is_dead(timed_out):
    training = hung("dead")

    diagnosis = with_dumps(timed_out, flight_files(training) | {"ras.json": ras_json(training)})

    assert (diagnosis.cause, diagnosis.ranks, diagnosis.nodes) == ("hang_dead_process", (5,), ("gpu-03",))


@pytest.mark.parametrize(
    ("fault", "trouble"), [("host", RankProblem.NOT_ENTERED), ("operation", RankProblem.INCONSISTENT)]
)
def test_ras_counters_that_stand_still_name_the_rank(fault, trouble):
    samples = "".join(ras_json(hung(fault), f"2026-03-02 10:0{minute}:00") for minute in (7, 8))

    (diagnosis,) = diagnose_files({"ras.json": samples})

    assert (diagnosis.ranks, diagnosis.rank_picture.hang) == ((5,), trouble)


def test_one_ras_sample_or_two_that_differ_prove_nothing():
    earlier = ras_json(Training(tensor=4, data=2, stages=1, steps=1).run(), "2026-03-02 10:07:00")

    for files in ({"now.json": ras_json(hung())}, {"now.json": ras_json(hung()), "then.json": earlier}):
        assert diagnose_files(files)[0].sub_domain is SubDomain.NONE


def of_heartbeats(**changes):
    def beat(rank):
        world = GroupStatus("0", "default_pg", issued=12, finished=11)
        own = 0.6 if rank == 1 and changes.get("slow") else 0.2
        steps = [StepTime(step, own, 0.7 - own) for step in range(12)]
        fields = {"groups": [world], "steps": steps} | (changes.get("third", {}) if rank == 2 else {})
        return Trace("heartbeats", rank=rank, node=f"gpu-0{rank}", world=4, **fields)

    evidence = Evidence("heartbeats", Scan(EvidenceSource.DUMP, traces=[beat(rank) for rank in range(4)]))
    return diagnose(AttemptRecord("7", Outcome.RUNNING), [evidence], built_in_rules(), zone=UTC)


def test_counters_and_step_times_are_enough():
    behind = of_heartbeats(
        third={"groups": [GroupStatus("0", "default_pg", issued=11, finished=11)], "doing": "it reads"}
    )
    assert (behind.cause, behind.nodes) == ("hang_not_entered", ("gpu-02",))
    assert behind.evidence[0].text.endswith("it reads.")
    assert of_heartbeats(third={"life": Liveness.DEAD}).cause == "hang_dead_process"
    slow = of_heartbeats(slow=True)
    assert (slow.slow_ranks, slow.rank_picture.lateness[1].seconds) == ((1,), 0.4)


def test_text_and_markdown_show_the_wait_chain(timed_out):
    diagnosis = with_dumps(timed_out, flight_files(hung()))

    for shown in (as_text(diagnosis, width=200), as_markdown(diagnosis)):
        assert "What each rank was doing (from Flight Recorder data of 8 ranks)" in shown
        assert "Rank 5 on gpu-03 (holding up the others): never joined all_reduce" in shown
        assert "Ranks 4,6-7: waiting in all_reduce" in shown


def test_a_job_without_dumps_loads_neither_their_readers_nor_the_analysis(tmp_path):
    (tmp_path / "train.log").write_text("KeyError: 'labels'\n")
    script = "import sys; from webapp.cli.main import main\ntry: main()\nfinally: print(*sys.modules, file=sys.stderr)"

    done = subprocess.run(
        [sys.executable, "-c", script, "diagnose", tmp_path], capture_output=True, text=True, check=True
    )

    loaded = {name for name in done.stderr.split() if ".ranks." in name}
    types_in_scans_and_diagnoses = {f"attribution.ranks.{name}" for name in ("picture", "traces")}
    assert loaded == types_in_scans_and_diagnoses
