from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from attribution.enums import SubDomain
from ingest.demo.files import batch_files, node_events
from ingest.demo.plan import GIVEN_A_NEW_GPU, RELAPSING, REPEAT_OFFENDER
from ingest.demo.simulator import simulate

NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)


def story(history):
    return [(each.job, each.scenario.name, each.occurrence.node, history.now - each.end) for each in history.attempts]


def test_the_same_seed_writes_the_same_bytes():
    assert list(batch_files(simulate(NOW), 2)) == list(batch_files(simulate(NOW), 2))


def test_the_story_depends_on_the_seed_and_not_on_the_day():
    assert story(simulate(NOW)) == story(simulate(NOW + timedelta(days=300, hours=5)))
    assert story(simulate(NOW)) != story(simulate(NOW, seed=1))


def test_every_sub_domain_can_be_seen():
    assert {attempt.scenario.sub_domain for attempt in simulate(NOW).attempts} == set(SubDomain)


def test_no_node_runs_two_jobs_at_once_or_one_while_it_is_out():
    history, busy = simulate(NOW), defaultdict(list)
    for attempt in history.attempts:
        for node in attempt.nodes:
            busy[node].append((attempt.start, attempt.end))

    assert [node for node, spans in busy.items() for one, two in pairwise(sorted(spans)) if two[0] < one[1]] == []
    away = [(out.node, out) for out in history.outages] + [(n, out) for out in history.maintenances for n in out.nodes]
    assert [out for node, out in away for start, end in busy[node] if start < out.end and out.start < end] == []


def test_an_outage_that_is_not_over_has_no_end_in_the_records():
    history = simulate(NOW)

    events = node_events(history.outages, NOW)

    assert events.count("|Unknown|") == sum(outage.end > NOW for outage in history.outages) > 0


def test_the_story_has_a_repeat_offender_a_repair_that_did_not_hold_and_a_new_gpu():
    history = simulate(NOW)
    repairs = defaultdict(list)
    for outage in sorted((outage for outage in history.outages if outage.cause), key=lambda outage: outage.start):
        repairs[outage.node].append(outage)

    assert len(repairs[REPEAT_OFFENDER]) >= 5
    assert min(two.start - one.end for one, two in pairwise(repairs[RELAPSING])) < timedelta(days=1)
    assert [swap.node for swap in history.gpu_replacements if not swap.first_in] == [GIVEN_A_NEW_GPU]
