from itertools import pairwise, permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliability.models import Outage
from reliability.outages.classifier import OutageClass, built_in_patterns
from reliability.outages.spans import PRECEDENCE, OutageSpan, merge_spans
from tests.ingest.node_files import sinfo
from tests.reliability.outages.given import at, events, outages, reservation, table, written

DOWN_LIST = "REASON               USER      TIMESTAMP           NODELIST\n"


def test_overlapping_and_touching_records_are_one_outage_and_an_instant_is_one_too(cluster, send):
    send(cluster, {"outages.csv": table((0, 5, "Fan"), (2, 3, "Xid 79"), (5, 6, "Fan"), (9, 9, "Test"))})

    assert outages() == [(0, 6, "fault"), (9, 9, "fault")]
    assert Outage.objects.values_list("reason", "sub_domain").earliest("start") == ("Fan; Xid 79", "hardware")


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (("Firmware upgrade",), "fault"),
        (("Firmware upgrade", "yes"), "planned"),
        (("Planned maintenance",), "planned"),
        (("Planned maintenance", "no"), "fault"),
    ],
)
def test_a_tables_row_is_a_fault_unless_it_says_otherwise(cluster, send, row, kind):
    send(cluster, {"outages.csv": table((0, 1, *row))})

    assert outages() == [(0, 1, kind)]


def test_slurms_records_are_classed_by_state_and_reason(cluster, send):
    rows = [
        ("DRAIN", "Firmware upgrade", "planned"),
        ("DRAIN", "Firmware upgrade failed", "fault"),
        ("IDLE~", "", "neither"),
        ("DOWN~", "Powered down", "neither"),
        ("DOWN~", "ResumeTimeout reached", "fault"),
        ("MAINT", "", "planned"),
        ("DOWN*", "Not responding", "fault"),
        ("DRAIN", "ask the night shift", "fault"),
    ]
    send(cluster, {"events.txt": events(*((2 * n, 2 * n + 1, *row[:2]) for n, row in enumerate(rows)))})

    assert [kind for _, _, kind in outages()] == [row[2] for row in rows]


@pytest.mark.parametrize("pattern", built_in_patterns(), ids=lambda pattern: pattern.cause or pattern.kind)
def test_each_built_in_pattern_keeps_to_its_examples(pattern):
    assert [text for text in (*pattern.matches, *pattern.ignores) if pattern.found_in(text)] == list(pattern.matches)


@pytest.mark.parametrize(
    ("down", "expected"),
    [
        ((11, 12), [(10, 14, "planned")]),
        ((11, 14.5), [(10, 14.5, "planned")]),
        ((11, 30), [(10, 14, "planned"), (14, 30, "fault")]),
        ((2, 30), [(2, 30, "fault")]),
        ((2, 12), [(2, 12, "fault"), (12, 14, "planned")]),
    ],
)
def test_a_reservation_excuses_only_what_begins_and_ends_with_it(cluster, send, down, expected):
    send(cluster, {"events.txt": events((*down, "DOWN*", "Not responding"))})
    send(cluster, {"reservations.txt": reservation(10, 14)})

    assert outages() == expected


def test_a_node_that_fails_to_wake_has_a_fault_only_from_then(cluster, send):
    send(cluster, {"events.txt": events((0, 9, "IDLE~", "Powered down"), (9, 11, "DOWN~", "ResumeTimeout reached"))})

    assert outages() == [(0, 9, "neither"), (9, 11, "fault")]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_sources_agree_on_one_outage_that_keeps_its_id_in_any_order(cluster, send, order):
    files = [
        {"sinfo.txt": f"{DOWN_LIST}Waiting for the firm root      {written(1)} gpu-01\n"},
        {"events.txt": events((2, None, "DRAIN", "Waiting for the firmware upgrade"))},
        {"events.txt": events((2, 5, "DRAIN", "Waiting for the firmware upgrade"))},
    ]
    ids = set()
    for number in order:
        send(cluster, files[number])
        ids |= set(Outage.objects.values_list("pk", flat=True))

    assert (outages(), len(ids)) == ([(1, 5, "planned")], 1)


def test_a_later_snapshot_ends_an_outage_until_accounting_gives_the_true_time(cluster, send):
    send(cluster, {"sinfo.txt": sinfo(at(2), "drain", reason="Xid 79", since=written(1))})
    assert outages() == [(1, None, "fault")]
    send(cluster, {"sinfo.txt": sinfo(at(6), "idle")})
    assert outages() == [(1, 6, "fault")]
    send(cluster, {"events.txt": events((1, 4, "DRAIN", "Xid 79"))})
    assert outages() == [(1, 4, "fault")]


def test_an_empty_list_of_all_reasons_ends_what_was_drained_but_not_what_a_table_left_open(cluster, send):
    send(cluster, {"e.txt": events((1, None, "DRAIN", "Fan")), "o.csv": table((1, None, "Fan"), node="gpu-02")})
    send(cluster, {"sinfo.txt": f"$ sinfo -R\n{DOWN_LIST}"})

    assert [end is None for _, end, _ in outages()] == [False, True]


def test_an_open_outage_ends_when_its_node_is_retired_and_counts_its_gpus(cluster, send):
    send(cluster, {"outages.csv": table((1, None, "Burnt"))})
    send(cluster, {"nodes.csv": f"node,gpus,in_service_to\ngpu-01,8,{written(48)}\n"})

    assert (outages(), Outage.objects.get().gpus) == ([(1, 48, "fault")], 8)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4), st.sampled_from(PRECEDENCE)), max_size=7))
def test_merging_gives_each_hour_once_and_to_the_gravest_kind(rows):
    spans = [OutageSpan(at(start), at(start + hours), OutageClass(kind, "")) for start, hours, kind in rows]

    result = merge_spans(spans)

    assert result == merge_spans(reversed(spans))
    assert all(one.end <= other.start for one, other in pairwise(result))
    for time in (at(hour + 0.5) for hour in range(16)):
        given_kinds = [kind for kind in PRECEDENCE if any(s.holds(time) and s.classed.kind == kind for s in spans)]
        assert [span.classed.kind for span in result if span.holds(time)] == given_kinds[:1]
