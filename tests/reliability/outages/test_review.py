import pytest
from django.core.exceptions import ValidationError

from ingest.outbox.inline import run_due_tasks
from reliability.models import AuditEntry, Outage, ReasonPattern
from reliability.outages.review import Correction, add_outages, correct, reclassify, withdraw
from reliability.outages.site_patterns import delete_pattern, preview, save_pattern
from tests.reliability.outages.given import at, events, outages, table
from tests.webapp.people import person


@pytest.fixture
def reviewer(db):
    return person("reviewer")


def ids():
    return list(Outage.objects.order_by("start").values_list("pk", flat=True))


def test_a_new_class_survives_an_import_that_moves_the_outage_and_can_be_withdrawn(cluster, send, reviewer):
    send(cluster, {"outages.csv": table((2, None, "Fan"))})
    reclassify(reviewer, first := ids(), "planned", "It was the fan swap.")
    send(cluster, {"outages.csv": table((2, 5, "Fan")), "events.txt": events((1, 4, "DRAIN", "Fan"))})

    assert (outages(), ids()) == ([(1, 5, "planned")], first)
    withdraw(reviewer, first, "Wrong node.")
    assert outages() == [(1, 5, "fault")]
    assert list(AuditEntry.objects.filter(outage=first[0]).order_by("pk").values_list("action", "reason")) == [
        ("outage.reclassified", "It was the fan swap."),
        ("outage.withdrawn", "Wrong node."),
    ]


def test_closing_a_forgotten_outage_frees_those_that_it_hid(cluster, send, reviewer):
    files = {"outages.csv": table((1, None, "Fan"), (50, 51, "Xid 79"))}
    send(cluster, files)
    correct(reviewer, first := ids(), Correction(end=at(3)), "Nobody closed the ticket.")
    send(cluster, files)

    assert (outages(), ids()[:1]) == ([(1, 3, "fault"), (50, 51, "fault")], first)


def test_a_corrected_start_leaves_the_end_to_the_records(cluster, send, reviewer):
    send(cluster, {"events.txt": events((5, None, "DRAIN", "Fan"))})
    correct(reviewer, ids(), Correction(start=at(2), text="NIC lost"), "It was dead before the drain.")
    send(cluster, {"events.txt": events((5, 7, "DRAIN", "Fan"), (7, 9, "DOWN", "Fan"))})

    assert outages() == [(2, 9, "fault")]
    assert Outage.objects.values_list("reason", "sub_domain", "edited").get() == ("NIC lost", "network", True)


def test_an_outage_moved_to_another_day_and_back_keeps_its_id(cluster, send, reviewer):
    send(cluster, {"outages.csv": table((1, 2, "Fan"))})
    correct(reviewer, first := ids(), Correction(at(25), at(26)), "Wrong day.")
    assert (outages(), ids()) == ([(25, 26, "fault")], first)
    correct(reviewer, first, Correction(reopens=True), "Not mended yet.")
    assert (outages(), ids()) == ([(25, None, "fault")], first)
    withdraw(reviewer, first, "It was right.")
    assert (outages(), ids()) == ([(1, 2, "fault")], first)


def test_added_outages_merge_with_recorded_ones_and_go_when_withdrawn(cluster, send, reviewer):
    send(cluster, {"outages.csv": table((1, 3, "Fan")), "nodes.csv": "node,gpus\ngpu-[01-02],8\n"})
    added = add_outages(reviewer, cluster, "gpu-01,GPU-02.example.org", at(2), at(6), "fault", "PDU tripped")
    assert outages() == [(1, 6, "fault"), (2, 6, "fault")]

    withdraw(reviewer, [outage.pk for outage in added], "Another row.")
    assert outages() == [(1, 3, "fault")]


def test_an_absorbed_outage_hands_its_override_on(cluster, send, reviewer):
    send(cluster, {"outages.csv": table((1, 2, "Fan"), (4, 5, "Fan"))})
    first, second = ids()
    reclassify(reviewer, [second], "fault", "The cable.", sub_domain="network")
    send(cluster, {"more.csv": table((2, 4, "Fan"))})

    assert Outage.objects.values_list("pk", "override__sub_domain").get() == (first, "network")


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda who, cluster: reclassify(who, ids(), "planned", " "), "The reason is empty"),
        (lambda who, cluster: reclassify(who, [*ids(), 999999], "planned", "x"), "no outage 999999"),
        (lambda who, cluster: correct(who, ids(), Correction(end=at(3)), "x"), "would end before it starts"),
        (lambda who, cluster: add_outages(who, cluster, "gpu-1", at(1), None, "fault", "x"), "has no node gpu-1"),
    ],
)
def test_a_refused_change_changes_nothing(cluster, send, reviewer, act, message):
    send(cluster, {"outages.csv": table((1, 2, "Fan"), (4, 5, "Fan"))})

    with pytest.raises(ValidationError, match=message):
        act(reviewer, cluster)
    assert outages() == [(1, 2, "fault"), (4, 5, "fault")]
    assert not AuditEntry.objects.filter(action__startswith="outage").exists()


def test_a_sites_pattern_classes_past_outages_again_but_not_a_row_that_says_what_it_is(cluster, send, reviewer):
    send(cluster, {"outages.csv": table((1, 2, "CHG-12 fan"), (4, 5, "chg-13", "no"))})
    save_pattern(reviewer, pattern := ReasonPattern(cluster=cluster, pattern=r"^CHG-\d+", kind="planned"))
    run_due_tasks()
    assert outages() == [(1, 2, "planned"), (4, 5, "fault")]

    delete_pattern(reviewer, pattern)
    run_due_tasks()
    assert outages() == [(1, 2, "fault"), (4, 5, "fault")]


def test_a_pattern_that_is_not_valid_is_refused_with_the_cause(cluster, reviewer):
    with pytest.raises(ValidationError, match="not valid: missing \\)"):
        save_pattern(reviewer, ReasonPattern(cluster=cluster, pattern="fan (", kind="planned"))


def test_a_preview_names_the_outages_that_saving_or_deleting_a_pattern_then_changes(
    cluster, send, reviewer, monkeypatch
):
    rows = (1, 2, "CHG-12 fan"), (4, 5, "chg-13", "no"), (7, 8, "CHG-14"), (10, 11, "Fan"), (11, 12, "CHG-15")
    send(cluster, {"a.csv": table(*rows), "b.csv": table((20, 21, "CHG-16"), node="gpu-02")})
    reclassify(reviewer, ids()[2:3], "fault", "It broke during the change.")
    pattern = ReasonPattern(cluster=cluster, pattern=r"^CHG-\d+", kind="planned")

    def previewed(**options):
        return {before.pk: (after.kind, after.end) for before, after in preview(pattern, **options).changes}

    def changed_by(act):
        before = set(Outage.objects.values_list("pk", "kind", "end"))
        act(reviewer, pattern)
        run_due_tasks()
        after = set(Outage.objects.filter(pk__in=[row[0] for row in before]).values_list("pk", "kind", "end"))
        return {pk: (kind, end) for pk, kind, end in after - before}

    foreseen = previewed()
    assert list(foreseen.values()) == [("planned", at(21)), ("fault", at(11)), ("planned", at(2))]
    assert (changed_by(save_pattern), previewed()) == (foreseen, {})
    foreseen = previewed(deleted=True)
    monkeypatch.setattr("reliability.outages.site_patterns.MAX_PREVIEWED_NODES", 1)
    partial = preview(pattern, deleted=True)
    assert (partial.is_partial, [one.before.node.name for one in partial.changes]) == (True, ["gpu-02"])
    assert changed_by(delete_pattern).items() <= foreseen.items()
