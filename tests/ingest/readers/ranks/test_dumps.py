import json
import pickle
import random
from datetime import UTC
from io import BytesIO
from pathlib import Path

import pytest

from attribution.enums import Outcome, SubDomain
from attribution.ranks.picture import RankProblem
from attribution.ranks.traces import OperationState, expand_rank_ranges, to_rank_ranges
from ingest.local_diagnosis import diagnose_all, read_files
from ingest.readers.detection import read_file
from ingest.readers.files import InputFile, walk
from ingest.readers.results import FileKind, UnreadableError
from tests.attribution.job import built_in_rules, diagnose_files
from tests.attribution.ranks.recorders import as_json, as_torch_pickle, flight_dump, inspector_files, ras_json
from tests.attribution.ranks.simulator import Training

JOB = Training(tensor=2, data=2, steps=3)
JOB.breaks(3, "host")
DUMP = flight_dump(JOB.run(), 1)
RAS_TEXT = """\
NCCL version 2.27.3 compiled with CUDA 12.9
CUDA runtime version 12090, driver version 12090

Job summary
===========

  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      2          8            1         16       16

Communicators... (0.00s)
=============

Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         2         8        16        16   RUNNING  MISMATCH
    1         2         1         8         8        16   RUNNING      OK

Errors
======

"""
BEHIND = """\
#{group}-0 (00ab) MISMATCH
  Communicator ranks have different AllReduce operation counts
  15 ranks have launched up to operation 90
  Rank 5 has launched up to operation 89 -- GPU 5 managed by process 505 on node 10.0.0.11
"""
OTHER_KIND = """\
  Communicator ranks have different Broadcast operation counts
  15 ranks have not launched any operations
  Rank 5 has launched up to operation 1 -- GPU 5 managed by process 505 on node 10.0.0.11
"""
DEAD = """\
DEAD
  1 job process is considered dead (unreachable via the RAS network)
  Process 505 on node 10.0.0.11 managing GPU 5

#0-0 (00ab) INCOMPLETE
  Missing communicator data from 1 rank
"""


def read(content, name="fr_trace_1"):
    return read_file(name, BytesIO(content.encode() if isinstance(content, str) else content), built_in_rules(), UTC)


def trace(content, name="fr_trace_1"):
    (only,) = read(content, name).scan.traces
    return only


def refusal(content, name="fr_trace_1"):
    with pytest.raises(UnreadableError) as caught:
        read(content, name)
    return str(caught.value)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_form_of_a_dump_reads_alike(protocol):
    own, repickled, text = trace(as_torch_pickle(DUMP)), trace(pickle.dumps(DUMP, protocol)), trace(as_json(DUMP))

    assert own == repickled
    assert (own.groups, own.calls, own.operations) == (text.groups, text.calls, text.operations)
    assert own.doing.endswith("collective was called from layer (train.py:99)")


@pytest.mark.parametrize(
    "name", ["nccl_trace_rank_1", "_dump_1", "job-77/trace.1.pkl", "rank1_step500.json", "rank_1/trace", "fr_1 (2).gz"]
)
def test_the_rank_is_told_from_the_name(name):
    assert trace(as_json(DUMP), name).rank == 1


@pytest.mark.parametrize(
    ("name", "cause"), [("trace.pkl", "End the name with the global rank"), ("fr_2", "not in its own group")]
)
def test_a_name_that_does_not_give_the_rank_is_refused(name, cause):
    assert cause in refusal(as_json(DUMP), name)


def test_counters_are_matched_to_groups_by_order_and_not_by_key():
    groups = trace(as_json(DUMP | {"entries": []})).groups

    assert {group.name: group.issued for group in groups} == {op.group: op.sequence for op in JOB.issued_by(1)}


def test_the_first_version_is_a_bare_list_that_names_no_groups():
    entry = {"profiling_name": "nccl:all_reduce", "seq_id": 4, "input_sizes": [[3, 4]], "state": "started"}

    reading = read(pickle.dumps([entry | {"pg_id": 0}, entry | {"pg_id": 1}]))

    (only,) = reading.scan.traces
    assert [(op.sequence, op.stage) for op in only.operations] == [(4, OperationState.STARTED)]
    assert "only the default group" in reading.warnings[0]


def test_coalesced_collectives_are_one_operation():
    entry = {"process_group": ["0", "default_pg"], "collective_seq_id": 9, "state": "scheduled"}
    parts = [entry | {"profiling_name": "nccl:_broadcast_oop", "input_sizes": [[size]]} for size in (3, 5)]
    closer = entry | {"profiling_name": "nccl:coalesced", "state": "completed"}

    only = trace(json.dumps({"version": "2.9", "entries": [*parts, closer]}))

    assert [(only.calls[op.call].name, op.stage) for op in only.operations] == [("coalesced", OperationState.FINISHED)]


@pytest.mark.parametrize("ranks", [[], [7], [0, 1, 2, 8, 16, 24, 3], [5, 5, 4, 3]])
def test_members_keep_their_order(ranks):
    assert list(expand_rank_ranges(to_rank_ranges(ranks))) == ranks


def test_a_pickle_that_would_run_code_does_not(tmp_path):
    class Makes:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for protocol in (2, 5):
        assert "more than plain data" in refusal(pickle.dumps(DUMP | {"version": Makes()}, protocol))
    assert not (tmp_path / "ran").exists()


def nested_lists(levels):
    value = [1]
    for _ in range(levels):
        value = [value, value]
    return value


BAD_PICKLES = {
    "a huge memo": (b"\x80\x02}r\xff\xff\xff\x7f.", "larger memo"),
    "a string longer than the file": (b"\x80\x02}X\xff\xff\xff\x7fab.", "cut off"),
    "a deep tuple as a key": (b"\x80\x02}N" + b"\x85" * 20_000 + b"Ns.", "damaged"),
    "a doubling tuple as a key": (b"\x80\x02](Nq\x00" + b"h\x00h\x00\x86q\x00" * 99 + b"e}h\x00Ns.", "damaged"),
    "a tuple put in the memo later": (b"\x80\x02](Nq\x00" + b"h\x00h\x00\x86(eq\x00" * 99 + b"e}h\x00Ns.", "damaged"),
    "deep lists": (b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b".", "not a Flight Recorder dump"),
    "millions of lists": (b"\x80\x02" + b"]" * 4_000_001 + b".", "more than 4,000,000 lists"),
    "doubling lists": (
        pickle.dumps({"entries": [{"profiling_name": "", "input_sizes": nested_lists(99)}]}),
        "not laid",
    ),
    "repeated lists": (pickle.dumps({"entries": [{"input_sizes": [[1]] * 9999}] * 9999}), "2,000,000 tensors"),
    "repeated members": (pickle.dumps({"pg_config": dict.fromkeys(range(999), [1] * 9999)}), "2,000,000 members"),
    "too large": (b"\x80\x02}" + bytes(32 << 20), "over 32 MiB"),
    "cut off": (as_torch_pickle(DUMP)[:-300], "cut off"),
    "the recorder was off": (pickle.dumps({"pg_config": {}, "entries": []}), "TORCH_FR_BUFFER_SIZE"),
}


@pytest.mark.parametrize("case", BAD_PICKLES)
def test_a_bad_pickle_is_refused_with_its_cause(case):
    content, cause = BAD_PICKLES[case]

    assert cause in refusal(content)


def test_json_that_is_cut_off_is_refused():
    assert "cut off" in refusal(as_json(DUMP)[:-50])
    assert "cut off" in refusal(ras_json(JOB)[:-50])


@pytest.mark.parametrize(
    ("report", "trouble", "ranks"),
    [
        (BEHIND.format(group=0), RankProblem.NOT_ENTERED, (5,)),
        (BEHIND.format(group=1), RankProblem.NOT_ENTERED, ()),
        (BEHIND.format(group=0) + OTHER_KIND, RankProblem.INCONSISTENT, (5,)),
        (DEAD + "  The missing rank: 5\n", RankProblem.DEAD, (5,)),
        (DEAD + "  Rank 5 -- GPU 5 managed by process 505 on node 10.0.0.11\n", RankProblem.DEAD, (5,)),
    ],
    ids=["behind", "behind in a sub-group, whose numbers are not ranks", "another kind", "dead in 2.24", "dead"],
)
def test_ras_text_that_is_the_same_twice(report, trouble, ranks):
    (diagnosis,) = diagnose_files({"ras.txt": f"$ ncclras\n{RAS_TEXT}{report}\n" * 2})

    assert (diagnosis.rank_picture.hang, diagnosis.ranks, diagnosis.nodes) == (trouble, ranks, ("10.0.0.11",))
    assert diagnosis.evidence[0].line > 22


def test_a_ras_mismatch_that_has_gone_is_no_hang():
    (diagnosis,) = diagnose_files({"ras.txt": RAS_TEXT + BEHIND.format(group=0) + RAS_TEXT}, outcome=Outcome.FAILED)

    assert (diagnosis.sub_domain, diagnosis.rank_picture.hang) == (SubDomain.UNATTRIBUTED, None)


@pytest.mark.parametrize(
    "events",
    [
        "RAS Monitor Mode - watching\n[2026-03-02 10:07:07] PEER_DEAD: Process 505 on node 10.0.0.11 managing GPU 1\n",
        json.dumps({"timestamp": "", "event": "PEER_DEAD", "peer": {"host": "10.0.0.11", "pid": 505}}, indent=2),
    ],
)
def test_the_ras_monitor_names_a_dead_process(events):
    assert diagnose_files({"monitor": events})[0].summary.startswith("Process 505 on 10.0.0.11 died")


def test_an_inspector_line_that_is_cut_off_costs_only_itself():
    text = next(iter(inspector_files(JOB).values()))

    reading = read(text[:-40], "gpu-01-pid500.log")

    assert (reading.kind, len(reading.scan.traces[0].operations)) == (FileKind.DUMP, text.count("\n") - 1)
    assert reading.warnings[0].startswith(f"line {text.count(chr(10))}: ")


@pytest.mark.parametrize(
    ("case", "ranks", "slow_ranks"),
    [("hang", (4,), ()), ("mismatch", (1,), ()), ("straggler", (), (3,)), ("healthy", (), ())],
)
def test_dumps_that_pytorch_wrote_on_gloo(case, ranks, slow_ranks):
    rules = built_in_rules()
    gathered = read_files(walk(Path(__file__).parent / "gloo_dumps" / f"{case}.tar.xz"), rules, UTC)

    (diagnosis,) = diagnose_all(gathered, rules, UTC, outcome=Outcome.FAILED)

    assert (gathered.skipped, diagnosis.ranks, diagnosis.slow_ranks) == ([], ranks, slow_ranks)


def damage(value, draw):
    """Replaces one part of a document, at any depth."""
    while isinstance(value, dict | list) and value:
        parent, key = value, draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = parent[key] if draw.random() < 0.9 else None
    parent[key] = draw.choice([None, 0, -1, 3, 9, 1e30, 2**62, "", "0", "nccl:send 9->7", "[1]", [], {}, True])


@pytest.mark.parametrize("seed", range(20))
def test_damaged_dumps_are_refused_or_read_and_never_crash_the_analysis(seed):
    draw, rules = random.Random(seed), built_in_rules()
    options = {"timing": seed % 2, "batched": seed % 3 == 0, "gloo": seed % 5 == 0, "only_active": seed % 7 == 0}
    documents = {f"fr_{rank}": json.loads(as_json(flight_dump(JOB, rank, **options))) for rank in range(JOB.world)}
    documents["ras.json"] = json.loads(ras_json(JOB))
    for document in documents.values():
        damage(document, draw)
    files = {name: json.dumps(one).encode() for name, one in documents.items()}
    files["other/fr_1"] = bytes(
        byte if draw.random() > 0.0005 else draw.randrange(256) for byte in as_torch_pickle(DUMP)
    )

    gathered = read_files([InputFile(name, None, BytesIO(data), []) for name, data in files.items()], rules, UTC)

    assert len(gathered.skipped) + len(gathered.outputs) == len(files)
    assert len(diagnose_all(gathered, rules, UTC, outcome=Outcome.FAILED)) == 1
