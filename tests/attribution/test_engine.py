from datetime import UTC

from hypothesis import given
from hypothesis import strategies as st

from attribution.attempt import AttemptRecord, JobStep
from attribution.engine import diagnose
from attribution.enums import Outcome
from attribution.hostlist import expand_hosts
from attribution.scope.progress import ObservedProgress
from attribution.topology import ComponentKind, Topology, TopologyComponent
from tests.attribution.job import built_in_rules

BLOCKS = [TopologyComponent(ComponentKind.BLOCK, f"b{n}", frozenset(expand_hosts(f"n{n}[0-3]"))) for n in (1, 2)]
STATES = {"COMPLETED": Outcome.COMPLETED, "FAILED": Outcome.FAILED, "REQUEUED": Outcome.UNKNOWN}
SAYS_NOTHING = ObservedProgress(alive_at=None, silent_since=0)

steps = st.builds(JobStep, st.sampled_from(["0", "batch"]), st.sampled_from(["COMPLETED", "FAILED", "OUT_OF_MEMORY"]))
times = st.none() | st.datetimes(timezones=st.just(UTC))
records = st.sampled_from(list(STATES)).flatmap(
    lambda state: st.builds(
        AttemptRecord,
        job=st.sampled_from(["7", "15_0"]),
        outcome=st.just(STATES[state]),
        state=st.just(state),
        number=st.integers(1, 3),
        start=times,
        end=times,
        nodes=st.sampled_from(["", "n10", "n[10-13]", "n[13,20]"]).map(expand_hosts),
        steps=st.lists(steps, max_size=2).map(tuple),
    )
)


@given(records, st.sampled_from([Topology(), Topology(BLOCKS)]))
def test_the_short_ways_with_a_record_alone_give_what_all_the_stages_give(record, topology):
    alone = diagnose(record, [], built_in_rules(), zone=UTC, topology=topology)

    assert alone == diagnose(record, [], built_in_rules(), zone=UTC, topology=topology, observation=SAYS_NOTHING)


def test_a_block_that_both_the_operators_and_the_fabric_name_counts_once():
    names = ("rack1", "0a1b2c3d-0000-4000-8000-000000000001.7")
    topology = Topology(TopologyComponent(ComponentKind.BLOCK, name, frozenset({"n1", "n2"})) for name in names)
    record = AttemptRecord("7", Outcome.COMPLETED, "COMPLETED", nodes=("n1", "n2"))

    assert not diagnose(record, [], built_in_rules(), zone=UTC, topology=topology).notes


def test_a_completed_job_is_told_that_it_was_spread_over_blocks():
    record = AttemptRecord("7", Outcome.COMPLETED, "COMPLETED", nodes=("n13", "n20"))

    (note,) = diagnose(record, [], built_in_rules(), zone=UTC, topology=Topology(BLOCKS)).notes

    assert "spread over 2 NVLink blocks where 1 would hold it" in note
