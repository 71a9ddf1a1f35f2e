"""Undo, and splitting what was merged."""

import pytest

from ingest.clusters import delete_cluster
from ingest.models import Cluster
from ingest.outbox.inline import run_due_tasks
from reliability.incidents.moves import moves_of_incident
from reliability.models import AuditEntry, Change, Incident, IncidentAttempt, Outage, Override, ReasonPattern
from reliability.outages.review import Correction, add_outages, correct, reclassify, withdraw
from reliability.outages.site_patterns import delete_pattern, save_pattern
from reliability.review.changes import undoable
from reliability.review.incident_edits import edit, merge, resolve, split
from reliability.review.notes import add_note
from reliability.review.overrides import OverrideInput, override, override_incident, withdraw_from_incident
from reliability.review.overrides import withdraw as withdraw_override
from reliability.review.undo import undo
from reliability.review.validation import ConflictError
from tests.reliability.outages.given import at, table
from tests.reliability.scenes import IMPORT_ERROR, attempt, grouped, incident_of, job, killed
from tests.webapp.cli.running import run

TICKET = "https://tickets.example.org/HPC-"
OUTAGE = {"outages.csv": "node,start,end,reason\ngpu-02,2026-03-02T08:25:00,2026-03-02T09:00:00,Xid 79\n"}


def last_change():
    return Change.objects.latest("pk")


def incidents():
    """All that people see of the live incidents, by number."""
    live = Incident.objects.live()
    return {
        row["id"]: {name: value for name, value in row.items() if name not in ("revision", "is_history")}
        | {"notes": sorted(live.get(pk=row["id"]).notes.values_list("text", flat=True))}
        for row in live.values()
    }


def outages():
    columns = ("pk", "start", "end", "kind", "reason", "edited", "override", "grouping__incident")
    return list(Outage.objects.order_by("pk").values_list(*columns))


@pytest.fixture
def three(send, cluster, rita, omar):
    """A resolved incident, one with an outage that omar works on, and one with a ticket of its own."""
    send(cluster, killed(1, 100) | killed(2, 500, "gpu-02") | killed(3, 900, "gpu-03") | OUTAGE)
    one, two, three = map(incident_of, (1, 2, 3))
    resolve(rita, one, "reset")
    edit(omar, two, {"status": "acknowledged", "assignee": omar, "ticket": f"{TICKET}2", "follow_up": "Order one"})
    edit(rita, three, {"ticket": f"{TICKET}3", "fix": "reseated"})
    for incident in (one, two, three):
        add_note(rita, incident, f"On {incident.node_list}")
    return one, two, three


def test_every_way_of_parting_merged_incidents_leaves_them_as_they_were(three, rita):
    one, two, _ = three
    before = incidents()
    ways = {
        "undo": lambda: undo(rita, last_change()) and two,
        "its job": lambda: split(rita, one, attempt_ids=[attempt(2).pk]),
        "its number": lambda: split(rita, one, merged_id=two.pk),
        "the other side's job": lambda: split(rita, one, attempt_ids=[attempt(1).pk]),
    }

    for way, part in ways.items():
        merged = merge(rita, one, [two])
        assert (merged.status, merged.ticket, merged.notes.count()) == ("open", f"{TICKET}2", 2)
        assert (part(), incidents()) == (one if way == "the other side's job" else two, before), way

    assert Incident.objects.count() == 3
    assert two.audit.filter(actor="omar").exists()


def test_incidents_that_were_merged_in_turn_or_together_come_back_one_by_one(three, rita):
    one, two, three = three
    before = incidents()

    merge(rita, two, [three])
    merge(rita, one, [two])
    assert split(rita, one, attempt_ids=[attempt(3).pk]) == three
    assert split(rita, one, attempt_ids=[attempt(2).pk]) == two
    assert incidents() == before

    merge(rita, two, [three])
    merge(rita, one, [two])
    assert split(rita, one, merged_id=two.pk).attempt_count == 2
    assert split(rita, two, merged_id=three.pk) == three
    assert incidents() == before

    merge(rita, one, [two, three])
    assert split(rita, one, attempt_ids=[attempt(2).pk, attempt(3).pk]) == two
    assert (Incident.objects.get(pk=three.pk).merged_into, two.notes.count()) == (two, 2)
    assert split(rita, two, merged_id=three.pk) == three
    assert incidents() == before


def test_changes_are_undone_from_the_newest_back_and_the_result_outlasts_a_rebuild(three, cluster, rita, omar):
    one, two, three = three
    states, changes = [], []
    for act in (
        lambda: merge(rita, two, [three]),
        lambda: merge(omar, one, [two]),
        lambda: split(rita, one, outage_ids=[Outage.objects.get().pk]),
        lambda: split(rita, one, merged_id=two.pk),
    ):
        states.append(incidents())
        act()
        changes.append(last_change())
    with pytest.raises(ConflictError, match=r"rita has since changed incident .*Split .* Undo that first"):
        undo(rita, changes[1])

    assert run("rebuild").exit_code == 0
    for change, state in zip(reversed(changes), reversed(states), strict=True):
        undo(omar, change, "A slip.")
        assert incidents() == state

    run("rebuild")
    assert (incidents(), IncidentAttempt.objects.filter(pinned=True).exists()) == (states[0], False)
    entry = AuditEntry.objects.filter(action="incident.undone").latest("pk")
    assert (entry.actor, entry.reason, "Undid this change by rita" in entry.summary) == ("omar", "A slip.", True)
    with pytest.raises(ConflictError, match="omar has already undone"):
        undo(rita, changes[0])


def test_what_arrived_or_was_set_after_a_merge_is_kept(three, send, cluster, rita, omar):
    one, two, _ = three
    merge(rita, one, [two])
    merging = last_change()
    send(cluster, job(4, 500, "gpu-02", user="bo"))
    add_note(omar, one, "Later")
    edit(omar, one, {"ticket": f"{TICKET}9"})

    with pytest.raises(ConflictError, match=r"omar has since changed .*Set the ticket"):
        undo(rita, merging)
    assert incident_of(2) == one
    split(rita, one, merged_id=two.pk)

    after = incidents()
    assert (incident_of(4), after[two.pk]["ticket"], after[two.pk]["notes"]) == (two, f"{TICKET}2", ["On gpu-02"])
    assert (after[one.pk]["ticket"], after[one.pk]["assignee_id"]) == (f"{TICKET}9", None)
    assert after[one.pk]["notes"] == ["Later", "On gpu-01"]


def test_a_merge_is_not_undone_while_an_override_has_moved_one_of_its_jobs_away(three, rita, omar):
    one, two, _ = three
    before = incidents()
    merge(rita, one, [two])
    merging = last_change()
    override(omar, attempt(2), OverrideInput("application"), "Its own bug.")

    with pytest.raises(ConflictError, match="omar has since overridden the diagnosis of job 2"):
        undo(rita, merging)
    withdraw_from_incident(omar, one)
    undo(rita, merging)

    assert incidents() == before


def withdraw_all(actor):
    for row in Override.objects.filter(withdrawn_at=None, outage=None).order_by("-pk"):
        withdraw_override(actor, row)
    run_due_tasks()


@pytest.mark.parametrize("dismiss", [False, True])
def test_jobs_that_were_overridden_while_merged_return_to_their_own_incidents_after_a_split(three, rita, dismiss):
    one, two, _ = three
    before = incidents()
    merge(rita, one, [two])
    override_incident(rita, one, OverrideInput("application", dismiss_fault=dismiss), "Both ran the same bad code.")

    split(rita, one, merged_id=two.pk)
    assert [move.verdict.attempt.job for side in (one, two) for move in moves_of_incident(side)] == ["1", "2"]
    withdraw_all(rita)

    assert (incident_of(1), incident_of(2), Outage.objects.get().incident) == (one, two, two)
    assert incidents()[two.pk] == before[two.pk]


def test_a_job_that_was_away_during_a_merge_follows_its_incident_through_a_split_or_an_undo(three, rita):
    one, two, three = three
    before = incidents()

    for part in (lambda: split(rita, three, merged_id=one.pk), lambda: undo(rita, last_change())):
        merge(rita, one, [two])
        override(rita, attempt(2), OverrideInput("application"), "Its own bug.")
        merge(rita, three, [one])
        withdraw_all(rita)
        part()
        assert incident_of(2) == one
        split(rita, one, merged_id=two.pk)
        assert incidents() == before


def test_a_merge_does_not_hold_a_job_in_the_incident_that_its_override_took_it_to(three, rita):
    one, two, three = three
    override(rita, attempt(2), OverrideInput("hardware", nodes=["gpu-03"]), "The other node.")
    three = merge(rita, incident_of(2), [one, three])

    withdraw_all(rita)

    assert (incident_of(2), incident_of(1)) == (two, three)


def test_a_dismissal_is_withdrawn_from_an_incident_that_has_since_been_merged(three, rita):
    one, two, _ = three
    before = incidents()
    override(rita, attempt(2), OverrideInput("application", dismiss_fault=True), "Its own bug.")
    merge(rita, one, [two])

    withdraw_all(rita)
    split(rita, one, merged_id=two.pk)

    assert incidents() == before


def test_a_job_that_is_split_off_was_not_moved_by_its_override_and_stays_when_that_is_withdrawn(send, cluster, rita):
    send(cluster, killed(1, 100) | job(2, 100, user="bo"))
    override(rita, attempt(2), OverrideInput("hardware", cause="bent pin"), "I saw it.")
    new = split(rita, incident_of(1), attempt_ids=[attempt(2).pk])

    assert moves_of_incident(new) == []
    withdraw_all(rita)
    assert incident_of(2) == new


def test_incidents_that_are_split_and_merged_the_other_way_round_can_be_split_again(three, rita):
    one, two, _ = three
    before = incidents()

    for stays, goes in [(one, two), (two, one)]:
        merge(rita, stays, [goes])
        assert (split(rita, stays, merged_id=goes.pk), incidents()) == (goes, before)


def test_an_undone_split_takes_newcomers_and_notes_along_and_its_address_redirects(send, cluster, rita, omar):
    send(cluster, job(1, 100, error=IMPORT_ERROR) | job(2, 200, error=IMPORT_ERROR))
    old = incident_of(1)
    new = split(rita, old, attempt_ids=[attempt(2).pk])
    splitting = last_change()
    send(cluster, job(3, 300, error=IMPORT_ERROR))
    add_note(omar, new, "Mine")
    edit(omar, new, {"assignee": omar})

    with pytest.raises(ConflictError, match="omar has since changed"):
        undo(rita, splitting)
    undo(omar, last_change())
    undo(rita, splitting)

    assert (grouped(), incident_of(3), old.notes.count()) == ([["1", "2", "3"]], old, 1)
    assert Incident.objects.get(pk=new.pk).merged_into == old


def test_a_bulk_change_is_undone_whole_or_not_at_all_and_leaves_other_fields_alone(three, rita, omar):
    one, two, three = three
    before = incidents()
    with undoable(rita) as change:
        for incident in (one, two, three):
            edit(rita, incident, {"status": "resolved", "fix": "other", "follow_up": "Watch"}, in_bulk=True)
    assert [(row["fix"], row["follow_up"]) for _, row in sorted(incidents().items())] == [
        ("reset", "Watch"),
        ("other", "Order one\n\nWatch"),
        ("reseated", "Watch"),
    ]
    seen = edit(omar, three, {"assignee": omar}).revision
    edit(omar, two, {"fix": "part_replaced"})
    resolved = incidents()

    with pytest.raises(ConflictError, match=r"omar has since changed .*part replaced"):
        undo(rita, change)
    assert incidents() == resolved
    undo(omar, last_change())
    undo(rita, change)

    assert incidents() == before | {three.pk: before[three.pk] | {"assignee_id": omar.pk}}
    with pytest.raises(ConflictError, match="rita has meanwhile set the status"):
        edit(omar, three, {"status": "acknowledged"}, revision=seen)


def test_a_change_of_nothing_is_not_kept_and_changes_go_with_their_cluster(three, cluster, rita):
    count = Change.objects.count()
    edit(rita, three[0], {"fix": "reset"})
    assert Change.objects.count() == count == 3

    delete_cluster(Cluster.objects.create(name="beta"))
    assert Change.objects.count() == 3
    delete_cluster(cluster)
    assert not Change.objects.exists()


def test_each_change_to_outages_is_undone_with_their_ids_overrides_and_incidents(send, cluster, rita):
    send(cluster, {"outages.csv": table((1, 2, "Fan"), (40, 41, "Fan"), (80, 81, "CHG-1"), (120, 121, "Fan"))})
    add_outages(rita, cluster, "gpu-01", at(200), at(201), "fault", "PDU")
    run_due_tasks()
    first, second, third, fourth, added = Outage.objects.order_by("start")
    reclassify(rita, [second.pk, added.pk], "fault", "The cable.", "network")
    merge(rita, first.incident, [fourth.incident])
    for outage in (first, second, third, added):
        edit(rita, outage.incident, {"ticket": f"{TICKET}{outage.pk}"})
    run_due_tasks()
    before, every = (outages(), incidents()), [row[0] for row in outages()]
    acts = {
        "reclassify": lambda: reclassify(rita, every, "planned", "Why"),
        "move": lambda: correct(rita, [third.pk], Correction(at(300), at(301), text="NIC"), "Why"),
        "absorb": lambda: correct(rita, [second.pk], Correction(end=at(90)), "Why"),
        "add": lambda: add_outages(rita, cluster, "gpu-01", at(30), at(90), "planned", "Why"),
        "add over": lambda: add_outages(rita, cluster, "gpu-01", at(0), at(50), "fault", "Why"),
        "withdraw": lambda: withdraw(rita, every, "Why"),
        "pattern": lambda: save_pattern(rita, ReasonPattern(cluster=cluster, pattern="CHG|Fan", kind="planned")),
    }

    # In the last two, Undo comes before the worker has regrouped.
    for name, meanwhile in [*((name, run_due_tasks) for name in acts), ("absorb", list), ("withdraw", list)]:
        acts[name]()
        meanwhile()
        assert outages() != before[0], name
        undo(rita, last_change())
        run_due_tasks()
        assert (outages(), incidents()) == before, name


def test_undo_does_not_overwrite_a_later_change_to_an_outage_or_a_pattern(send, cluster, rita, omar):
    send(cluster, {"outages.csv": table((1, 2, "CHG-1"))})
    ids = [Outage.objects.get().pk]
    reclassify(rita, ids, "planned", "Why")
    reclassifying = last_change()
    correct(omar, ids, Correction(end=at(3)), "Why")
    reclassify(omar, ids, "neither", "Why")
    with pytest.raises(ConflictError, match=r"omar has since changed an outage: .*as standby"):
        undo(rita, reclassifying)
    undo(omar, last_change())
    undo(rita, reclassifying)
    assert Outage.objects.values_list("kind", "end").get() == ("fault", at(3))

    save_pattern(rita, pattern := ReasonPattern(cluster=cluster, pattern="CHG", kind="planned"))
    pattern.kind = "neither"
    save_pattern(omar, pattern)
    delete_pattern(omar, pattern)
    adding, changing, deleting = Change.objects.filter(entries__action__startswith="pattern").order_by("pk")
    with pytest.raises(ConflictError, match="since been deleted"):
        undo(rita, changing)
    undo(rita, deleting)
    with pytest.raises(ConflictError, match="since been changed"):
        undo(rita, adding)
    undo(rita, changing)
    run_due_tasks()
    assert (ReasonPattern.objects.get().pk, Outage.objects.get().kind) == (pattern.pk, "planned")
