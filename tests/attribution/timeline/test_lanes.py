from datetime import UTC, datetime, timedelta

from attribution.attempt import AttemptRecord
from attribution.diagnosis import Citation, DiagnosisResult
from attribution.enums import EvidenceRole
from attribution.hostlist import expand_hosts
from attribution.timeline.lanes import lanes_of

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


def cited(role, nodes, time=NOON, **fields):
    words = dict.fromkeys(["symptom", "title", "rule", "reason", "file", "text"], "")
    return Citation(role=EvidenceRole(role), line=1, nodes=nodes, time=time, **words, **fields)


def lanes(allocation, *evidence, **fields):
    words = dict.fromkeys(["job", "outcome", "sub_domain", "cause", "confidence", "summary", "action", "ruleset"], "")
    record = AttemptRecord("7", nodes=expand_hosts(allocation), start=NOON - 60 * MINUTE, end=NOON)
    return lanes_of(DiagnosisResult(attempt=1, evidence=evidence, **words, **fields), record)


def outline(found):
    return [(lane.standing, lane.nodes, [event.evidence for event in lane.events]) for lane in found]


def test_each_of_a_few_nodes_has_a_lane_and_the_blamed_one_is_first():
    found = lanes("n[1-3]", cited("root", "n2"), cited("symptom", "n[1,3]"), cited("symptom", ""), nodes=("n2",))

    assert outline(found) == [("blamed", "n2", [0]), ("other", "n1", [1]), ("other", "n3", [1]), ("no_node", "", [2])]


def test_of_two_thousand_nodes_only_those_that_stand_out_are_named():
    evidence = [cited("root", "n7"), cited("symptom", "n[1-2000]"), cited("symptom", "n5"), cited("context", "n9")]

    found = lanes("n[1-2000]", *evidence, nodes=("n7",), suspect_nodes=("n7", "n9"))

    assert outline(found) == [
        ("blamed", "n7", [0, 1]),
        ("suspect", "n9", [1, 3]),
        ("other", "n5", [1, 2]),
        ("other", "n[1-4,6,8,10-2000]", [1]),
    ]


def test_the_first_node_to_be_taken_down_gets_no_lane_for_that():
    found = lanes("n[1-20]", cited("symptom", "n5", kind="teardown"))

    assert outline(found) == [("every_node", "n[1-20]", [0])]


def test_a_fault_that_was_demoted_gets_a_lane_only_on_the_jobs_nodes_and_in_its_time():
    evidence = [cited("context", "n1"), cited("context", "n2", NOON - 600 * MINUTE), cited("context", "neighbour")]

    assert outline(lanes("n[1-20]", *evidence)) == [("other", "n1", [0]), ("other", "n[2-20]", [1])]


def test_the_nodes_of_a_shared_part_share_a_lane():
    found = lanes("n[1-36]", cited("root", "n[19-36]"), component="rack02")

    assert outline(found) == [("blamed", "n[19-36]", [0]), ("other", "n[1-18]", [])]


def test_however_many_nodes_stand_out_the_lanes_stay_few_and_hold_every_node():
    found = lanes("n[1-500]", *(cited("symptom", f"n{number}") for number in range(1, 200)))

    assert (len(found), sum(lane.count for lane in found)) == (7, 500)


def test_a_hang_is_drawn_where_it_began_and_an_untimed_symptom_not_before_its_cause():
    untimed = cited("symptom", "n1", None, earliest=NOON - 60 * MINUTE, latest=NOON, explained_by=0)

    (lane,) = lanes("n1", cited("root", "n1"), untimed, fault_time=NOON - 10 * MINUTE)

    assert (lane.events[0].time, lane.events[1].earliest) == (NOON - 10 * MINUTE, NOON - 10 * MINUTE)


def test_without_times_there_are_no_lanes():
    assert lanes("n1", cited("root", "n1", None)) == []
