"""Gathering what the scanner finds, in memory that does not grow with the file."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct, structs

from attribution.evidence import Mark, MarkKind, Placement, Scan, Sighting
from attribution.extract.long_logs import DAY, TimedLine, with_years_apart
from attribution.times import Basis, Stamp
from attribution.words import Source

# A repeat after a pause, or after a sign of progress, is a new sighting: it may belong to another attempt.
PAUSE_SECONDS = 60
LONGEST_EPISODE_SECONDS = 600
# Past these limits, repeats are counted on the latest sighting. A rule's first sighting is always kept.
EPISODES_PER_PROCESS = 200
MAX_SIGHTINGS = 200_000
# Lines that only look like errors can all differ. Past this many, only the newest is kept as well.
MAX_LOOK_ALIKES = 2000
MAX_RANKS = 200_000  # of one storm
MAX_MARKS = 200_000
MAX_PLACEMENTS = 400_000

_SUBJECT = attrgetter("kind", "step", "path", "speaker")
_NEVER_REPEATS = (MarkKind.STEP, MarkKind.STARTED, MarkKind.BUSY, MarkKind.ENDED)
_Key = tuple[str | int | bool | None, ...]


class Findings(Struct):
    """Plain data, so that the scan of a growing log can be put aside and taken up again."""

    source: Source
    sightings: list[Sighting] = []
    marks: list[Mark] = []
    placements: list[Placement] = []
    job_ids: dict[str, int] = {}
    hosts: set[str] = set()
    first_stamp: Stamp | None = None
    last_stamp: Stamp | None = None
    phase: int = 0  # raised by the scanner whenever the job moves on
    _latest: dict[_Key, tuple[int, int, int]] = {}  # a sighting's index, its phase and its number of episodes
    _largest_group: dict[tuple[str | None, int], int] = {}
    _unfinished: dict[int | None, Placement] = {}
    _look_alikes: int = 0
    _last_look_alike: Sighting | None = None
    days: list[TimedLine] = []  # of a node's log without years: a line of each day that was sampled

    def add_look_alike(self, new: Sighting) -> bool:
        """As `add_sighting`, for a line that no rule knows but that looks like an error."""
        if self._look_alikes >= MAX_LOOK_ALIKES:
            self._last_look_alike = new
            return False
        added = self.add_sighting(new)
        self._look_alikes += added
        return added

    def add_complaint(self, new: Sighting) -> bool:
        """As `add_sighting`, for a rank's complaint, which is folded into the same complaint of other ranks."""
        minute = int(new.stamp.seconds // 60) if new.stamp else None
        key: _Key = (new.rule, minute, new.traceback, new.speaker, *new.details.values())
        index, phase, episodes = self._latest.get(key, (None, None, 0))
        if index is None or (phase != self.phase and episodes < EPISODES_PER_PROCESS):
            if len(self.sightings) >= MAX_SIGHTINGS:
                return self.add_sighting(new)
            self._latest[key] = (len(self.sightings), self.phase, episodes + 1)
            self.sightings.append(new)
            new.last_line = new.others[-1][0] if new.others else None
            return True
        storm, lines = self.sightings[index], [(new.line or 0, new.rank or 0, new.task), *new.others]
        storm.others += lines[: MAX_RANKS - len(storm.others)]
        storm.count, storm.last_line = storm.count + new.count, lines[-1][0]
        return False

    def add_sighting(self, new: Sighting) -> bool:
        """False when it was counted as a repeat."""
        key: _Key = (
            new.rule,
            new.node,
            new.rank,
            new.task,
            new.local_rank,
            new.pid,
            new.traceback,
            new.speaker,
            new.caught,
            *new.details.values(),
        )
        full = len(self.sightings) >= MAX_SIGHTINGS
        if full and key not in self._latest:
            key = (new.rule, new.symptom)
        episodes = 0
        if latest := self._latest.get(key):
            index, phase, episodes = latest
            old = self.sightings[index]
            exhausted = self.source is Source.JOB and episodes >= EPISODES_PER_PROCESS
            if full or exhausted or (phase == self.phase and _same_episode(old, new)):
                old.count += 1
                old.last_line, old.last_stamp = new.line, new.stamp
                return False
        self._latest[key] = (len(self.sightings), self.phase, episodes + 1)
        self.sightings.append(new)
        return True

    def add_mark(self, mark: Mark) -> None:
        """Every rank may announce the same checkpoint."""
        last = self.marks[-1] if self.marks else None
        if last and mark.kind not in _NEVER_REPEATS and _SUBJECT(last) == _SUBJECT(mark):
            self.marks[-1] = mark if mark.seconds is not None else structs.replace(mark, seconds=last.seconds)
        elif len(self.marks) >= MAX_MARKS:
            self.marks[-1] = mark
        else:
            self.marks.append(mark)

    def add_placement(self, placement: Placement, *, continues: bool) -> None:
        if continues:
            placement = self._continue(placement)
        elif placement.pid is not None and placement.world:
            # A process announces each communicator that it joins, and only the largest counts in global ranks.
            process = (placement.node, placement.pid)
            if placement.world <= self._largest_group.get(process, 0):
                return
            self._largest_group[process] = placement.world
        elif placement.pid is None and placement.rank is None:
            self._unfinished[placement.task] = placement
        if len(self.placements) < MAX_PLACEMENTS:
            self.placements.append(placement)

    def _continue(self, placement: Placement) -> Placement:
        """torchrun gives a worker's host, rank and pid on three lines."""
        if begun := self._unfinished.get(placement.task):
            given = {name: value for name, value in structs.asdict(placement).items() if value is not None}
            placement = structs.replace(begun, **given)
        self._unfinished[placement.task] = placement
        return placement

    def note_time(self, stamp: Stamp | None) -> None:
        if stamp:
            self.first_stamp = self.first_stamp or stamp
            self.last_stamp = stamp

    def is_another_day(self, stamp: Stamp) -> bool:
        return stamp.basis is Basis.YEARLESS and not (self.days and self.days[-1][1] // DAY == stamp.seconds // DAY)

    def scan(self, lines: int, more: Iterable[Sighting]) -> Scan:
        more = [*more, *filter(None, [self._last_look_alike])]
        scan = Scan(
            source=self.source,
            sightings=sorted([*self.sightings, *more], key=lambda one: one.line or 0) if more else self.sightings,
            marks=sorted(self.marks, key=lambda mark: mark.line),
            placements=self.placements,
            lines=lines,
            job_ids=[job for job, _ in Counter(self.job_ids).most_common(20)],
            hosts=sorted(self.hosts),
            first_stamp=self.first_stamp,
            last_stamp=self.last_stamp,
        )
        return with_years_apart(scan, self.days) if self.days else scan


def _same_episode(old: Sighting, new: Sighting) -> bool:
    if not (old.stamp and new.stamp):
        return old.stamp is new.stamp
    since_last = new.stamp.seconds - (old.last_stamp or old.stamp).seconds
    return -1 <= since_last <= PAUSE_SECONDS and new.stamp.seconds - old.stamp.seconds <= LONGEST_EPISODE_SECONDS
