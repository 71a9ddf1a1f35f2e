"""Which merged incident each part of an incident came from, so that a split can bring that incident back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Set
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from more_itertools import map_reduce

from reliability.incidents.assignment import MEMBER_MODELS
from reliability.incidents.moves import origins_in
from reliability.models import AuditEntry, Change, Incident, IncidentAttempt, IncidentOutage, NodeFault, Override
from reliability.models.changes import OverrideOrigin
from reliability.review.changes import HANDLING, Row, Step, Values, only, steps_of, values_of

REGROUPINGS = ("incident.merged", "incident.split")  # the actions in the audit trail


class Division(NamedTuple):
    moving: set[Row]  # the members that leave
    returning: list[int]  # the merged incidents that leave with them; the first gets its number back


class _Regrouping(NamedTuple):
    at: datetime
    is_split: bool
    steps: list[Step]


class MergeHistory:
    """It knows the merges that reviewers made and can undo, and not those of regrouping or of release 0.1.0."""

    def __init__(self, incident: Incident) -> None:
        self.incident = incident
        self.merged = Incident.objects.filter(merged_into=incident).in_bulk()

    @cached_property
    def members(self) -> dict[Row, bool]:
        """Each with whether it is pinned."""
        return {
            Row(model, pk): pinned
            for model in MEMBER_MODELS.values()
            for pk, pinned in model.objects.filter(incident=self.incident).values_list("pk", "pinned")
        }

    @cached_property
    def origins(self) -> dict[Row, int]:
        """The merged incident that each member, note, audit entry or earlier merged incident first belonged to."""
        trails, origins = self._trails(), dict[Row, int]()
        for row, trail in trails.items():
            for place in filter(self.merged.__contains__, trail):
                # An earlier place counts only if that incident came here as part of the later one.
                if place and (row not in origins or origins[row] in trails.get(Row(Incident, place), ())):
                    origins[row] = place
        return origins

    @cached_property
    def parts(self) -> dict[int, set[Row]]:
        """The members that came from each merged incident."""
        merged_in = [row for row in self.origins if row in self.members]
        return dict(map_reduce(merged_in, self.origins.__getitem__, reducefunc=set))

    def whole(self, merged_id: int) -> set[Row]:
        """The members that a merged incident brought, with those of the incidents that had been merged into it."""
        return {row for pk in self.followers([merged_id], staying=()) for row in self.parts.get(pk, ())}

    def divide(self, chosen: Set[Row]) -> Division:
        """Choosing all the jobs of a merged incident chooses that incident, with its outages and faults.

        If the incident's own jobs are chosen, it keeps them with its number, and the merged incidents leave instead.
        """
        returning = {pk for pk, part in self.parts.items() if _main_members(part) <= chosen}
        own = {row for row, pinned in self.members.items() if pinned and row not in self.origins}
        if own and _main_members(own) <= chosen and (others := self.parts.keys() - returning):
            returning, moving = others, {row for pk in others for row in self.parts[pk]} - chosen
        else:
            moving = {*chosen, *(row for pk in returning for row in self.parts[pk])}
        outermost_first = sorted(returning, key=lambda pk: (self.origins.get(Row(Incident, pk)) in returning, pk))
        return Division(moving | self._faults_found_by(moving, returning), outermost_first)

    def followers(self, leaving: Collection[int], staying: Collection[int]) -> set[int]:
        """These merged incidents, and those that had been merged into them, except the `staying`."""
        found = set(leaving)
        while more := {pk for pk in self.merged if self.origins.get(Row(Incident, pk)) in found} - {*found, *staying}:
            found |= more
        return found

    def own_handling(self, incident_id: int, staying: Collection[int]) -> Values:
        """What the incident's ticket, status and so on were before merges changed them, if nobody has since.

        A value that one of the `staying` merged incidents may have brought is kept.
        """
        theirs, values = [own for pk in staying for _, own in self._handling(pk)], Values()
        for now, own in self._handling(incident_id):
            is_combined = len(now) > 1  # the status and the follow-up are made from those of all the incidents
            if own != now and not (staying and (is_combined or now in theirs)):
                values |= own
        return values

    def origins_for(self, overrides: Iterable[Override]) -> list[OverrideOrigin]:
        """Unsaved. Ask before the overrides take their attempts or outages out of the incident."""
        return [
            OverrideOrigin(override=one, incident_id=self.origins.get(_member(one), self.incident.pk))
            for one in overrides
        ]

    @cached_property
    def _changes(self) -> list[_Regrouping]:
        """The merges and splits that stand, newest first."""
        if not self.merged:
            return []
        entries = AuditEntry.objects.filter(incident__among=[self.incident.pk, *self.merged], action__in=REGROUPINGS)
        changes = Change.objects.filter(pk__in=entries.values("change"), undone_at=None).order_by("-pk")
        splits = set(entries.filter(action="incident.split").values_list("change", flat=True))
        return [_Regrouping(change.at, change.pk in splits, steps_of(change)) for change in changes]

    @cached_property
    def _steps(self) -> list[Step]:
        return [step for change in self._changes for step in change.steps]

    def _returns(self) -> dict[Row, tuple[datetime, int]]:
        """When each member last came back from an override, and its origin. Merges before that do not count."""
        rows = origins_in([self.incident.pk]).select_related("override").order_by("override__withdrawn_at", "-pk")
        returns = {
            _member(row.override): (at, row.incident_id)
            for row in (rows if self.merged else ())
            if (at := row.override.withdrawn_at) and _member(row.override) in self.members
        }
        attempts = {row.pk: when for row, when in returns.items() if row.model is IncidentAttempt}
        faults = NodeFault.objects.filter(incident=self.incident, attempt__among=attempts) if attempts else ()
        return returns | {Row(NodeFault, one.pk): attempts[one.attempt_id or 0] for one in faults}

    def _trails(self) -> dict[Row, list[int | None]]:
        """The incidents that merges have taken each row from, the latest first."""
        trails: dict[Row, list[int | None]] = defaultdict(list)
        places: dict[Row, int | None] = {}  # where each row was before the changes that have been gone through
        returns = self._returns()
        for change in self._changes:
            for row, before, after in change.steps:
                column = "merged_into_id" if row.model is Incident else "incident_id"
                is_void = row in returns and change.at < returns[row][0]
                if before and after and before.get(column) != after.get(column) and not is_void:
                    place = places.get(row, self.incident.pk)
                    places[row] = before[column] if place and place == after[column] else None
                    if not change.is_split:
                        trails[row].append(places[row])
        for row, (_, origin) in returns.items():
            trails[row].append(origin)
        return trails

    def _handling(self, incident_id: int) -> Iterator[tuple[Values, Values]]:
        """Each group of fields as it is, and as it was before merges and splits."""
        row = Row(Incident, incident_id)
        present, steps = values_of([row])[row], [step for step in self._steps if step.row == row]
        for group in HANDLING:
            own = only(present, group)
            for step in (step for step in steps if step.before and group[0] in step.before):
                if step.after != own or not step.before:
                    break
                own = step.before
            yield only(present, group), own

    def _faults_found_by(self, moving: Set[Row], returning: Collection[int]) -> set[Row]:
        """A fault goes with the attempt that found it, unless the two were in different incidents before the merge."""
        attempt_ids = [row.pk for row in moving if row.model is IncidentAttempt]
        faults = NodeFault.objects.filter(incident=self.incident, attempt__among=attempt_ids)
        merged_in = {step.row for step in self._steps}
        return {
            Row(NodeFault, pk)
            for pk, attempt_id in faults.values_list("pk", "attempt")
            if Row(NodeFault, pk) not in merged_in
            or self.origins.get(Row(IncidentAttempt, attempt_id)) not in returning
        }


def _member(override: Override) -> Row:
    if override.attempt_id:
        return Row(IncidentAttempt, override.attempt_id)
    return Row(IncidentOutage, override.outage_id or 0)


def _main_members(members: Set[Row]) -> Set[Row]:
    """The attempts, or else the outages, or else the faults."""
    kinds = ({row for row in members if row.model is model} for model in (IncidentAttempt, IncidentOutage))
    return next(filter(None, kinds), members)
