"""Collects what the scanner finds into a scan, in memory that does not grow with the file."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter, itemgetter

from msgspec import Struct, field, structs

from attribution.enums import EvidenceSource
from attribution.evidence import Placement, ProgressKind, ProgressPoint, RuleMatch, Scan
from attribution.times import TimeBasis, Timestamp

DAY = 86400
WEEK, MONTH, YEAR = 7 * DAY, 31 * DAY, 366 * DAY

TimedLine = tuple[int, float, str | None]  # a line's number, its yearless time and its host

# A repeat after a pause, or after a sign of progress, is a new match: it may belong to another attempt.
PAUSE_SECONDS = 60
MAX_EPISODE_SECONDS = 600
# Past these limits, repeats are counted on the latest match. A rule's first match is always kept.
MAX_EPISODES_PER_PROCESS = 200
MAX_MATCHES = 200_000
# Lines that only look like errors can all differ. Past this many, only the newest is kept as well.
MAX_LOOK_ALIKES = 2000
MAX_STORM_RANKS = 200_000  # of one error that many ranks log
MAX_PROGRESS_POINTS = 200_000
MAX_PLACEMENTS = 400_000

_POINT_IDENTITY = attrgetter("kind", "step", "path", "speaker")
_NEVER_REPEATS = (ProgressKind.STEP, ProgressKind.STARTED, ProgressKind.BUSY, ProgressKind.ENDED)
_Key = tuple[str | int | bool | None, ...]


class ScanBuilder(Struct):
    """Its fields are stored when a growing log's scan is paused, so they hold plain data and keep their names."""

    source: EvidenceSource
    matches: list[RuleMatch] = field(default_factory=list, name="sightings")
    points: list[ProgressPoint] = field(default_factory=list, name="marks")
    placements: list[Placement] = []
    job_ids: dict[str, int] = {}
    hosts: set[str] = set()
    first_stamp: Timestamp | None = None
    last_stamp: Timestamp | None = None
    phase: int = 0  # the scanner increments it whenever the job makes progress or begins to end
    _latest: dict[_Key, tuple[int, int, int]] = {}  # a match's index, its phase and its number of episodes
    _largest_group: dict[tuple[str | None, int], int] = {}
    _unfinished: dict[int | None, Placement] = {}
    _look_alikes: int = 0
    _last_look_alike: RuleMatch | None = None
    days: list[TimedLine] = []  # of a node's log without years: a line of each day that was sampled

    def add_look_alike(self, new: RuleMatch) -> bool:
        """Like `add_match`, for a line that only a catch-all rule matched."""
        if self._look_alikes >= MAX_LOOK_ALIKES:
            self._last_look_alike = new
            return False
        added = self.add_match(new)
        self._look_alikes += added
        return added

    def add_to_storm(self, new: RuleMatch) -> bool:
        """Like `add_match`, for a victim rank's error, which is folded into the same error from other ranks."""
        minute = int(new.stamp.seconds // 60) if new.stamp else None
        key: _Key = (new.rule, minute, new.traceback, new.speaker, *new.details.values())
        index, phase, episodes = self._latest.get(key, (None, None, 0))
        if index is None or (phase != self.phase and episodes < MAX_EPISODES_PER_PROCESS):
            if len(self.matches) >= MAX_MATCHES:
                return self.add_match(new)
            self._latest[key] = (len(self.matches), self.phase, episodes + 1)
            self.matches.append(new)
            new.last_line = new.others[-1][0] if new.others else None
            return True
        storm, lines = self.matches[index], [(new.line or 0, new.rank or 0, new.task), *new.others]
        storm.others += lines[: MAX_STORM_RANKS - len(storm.others)]
        storm.count, storm.last_line = storm.count + new.count, lines[-1][0]
        return False

    def add_match(self, new: RuleMatch) -> bool:
        """False when the match was only counted as a repeat of an earlier one."""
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
        full = len(self.matches) >= MAX_MATCHES
        if full and key not in self._latest:
            key = (new.rule, new.symptom)
        episodes = 0
        if latest := self._latest.get(key):
            index, phase, episodes = latest
            old = self.matches[index]
            exhausted = self.source is EvidenceSource.JOB and episodes >= MAX_EPISODES_PER_PROCESS
            if full or exhausted or (phase == self.phase and _same_episode(old, new)):
                old.count += 1
                old.last_line, old.last_stamp = new.line, new.stamp
                return False
        self._latest[key] = (len(self.matches), self.phase, episodes + 1)
        self.matches.append(new)
        return True

    def add_point(self, point: ProgressPoint) -> None:
        """Every rank may announce the same checkpoint, so a repeat replaces the point before it."""
        last = self.points[-1] if self.points else None
        if last and point.kind not in _NEVER_REPEATS and _POINT_IDENTITY(last) == _POINT_IDENTITY(point):
            self.points[-1] = point if point.seconds is not None else structs.replace(point, seconds=last.seconds)
        elif len(self.points) >= MAX_PROGRESS_POINTS:
            self.points[-1] = point
        else:
            self.points.append(point)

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

    def note_time(self, stamp: Timestamp | None) -> None:
        if stamp:
            self.first_stamp = self.first_stamp or stamp
            self.last_stamp = stamp

    def is_another_day(self, stamp: Timestamp) -> bool:
        return stamp.basis is TimeBasis.YEARLESS and not (self.days and self.days[-1][1] // DAY == stamp.seconds // DAY)

    def build(self, lines: int, more: Iterable[RuleMatch]) -> Scan:
        more = [*more, *filter(None, [self._last_look_alike])]
        scan = Scan(
            source=self.source,
            matches=sorted([*self.matches, *more], key=lambda match: match.line or 0) if more else self.matches,
            progress_points=sorted(self.points, key=lambda point: point.line),
            placements=self.placements,
            lines=lines,
            job_ids=[job for job, _ in Counter(self.job_ids).most_common(20)],
            hosts=sorted(self.hosts),
            first_stamp=self.first_stamp,
            last_stamp=self.last_stamp,
        )
        return _with_years_apart(scan, self.days) if self.days else scan


def _with_years_apart(scan: Scan, samples: Sequence[TimedLine]) -> Scan:
    """Set `from_middle` in a yearless log of more than twelve months. Line order shows where each year begins."""
    if not (scan.first_stamp and scan.first_stamp.basis is TimeBasis.YEARLESS):
        return scan
    stamped = (
        (match, match.stamp) for match in scan.matches if match.stamp and match.stamp.basis is TimeBasis.YEARLESS
    )
    lines = sorted([*samples, *((match.line or 0, at.seconds, match.node) for match, at in stamped)], key=itemgetter(0))
    elapsed = list(_elapsed_seconds(lines))
    # Logs that were joined out of order go back by months, and nothing then tells one year from the next.
    if max(elapsed) < YEAR - 2 * DAY or min(elapsed) < -MONTH:
        return scan
    middle = max(elapsed) / 2

    def placed(stamp: Timestamp | None, line: int | None) -> Timestamp | None:
        if stamp is None or stamp.basis is not TimeBasis.YEARLESS:
            return stamp
        at = max(0, bisect_right(lines, line or 0, key=itemgetter(0)) - 1)
        return structs.replace(stamp, from_middle=round((elapsed[at] - middle) / DAY))

    matches = [
        structs.replace(match, stamp=placed(match.stamp, match.line), last_stamp=placed(match.last_stamp, match.line))
        for match in scan.matches
    ]
    first, last = placed(scan.first_stamp, 0), placed(scan.last_stamp, scan.lines + 1)
    return structs.replace(scan, matches=matches, first_stamp=first, last_stamp=last)


def _elapsed_seconds(lines: Sequence[TimedLine]) -> Iterator[float]:
    """Each step takes the shorter way round the year, except that a long jump to a new host starts another log."""
    elapsed, longest, hosts = 0.0, 0.0, set[str | None]([None])
    yield elapsed
    for (_, before, above), (_, time, host) in pairwise(lines):
        hosts.add(above)
        step = (time - before) % YEAR
        if step <= YEAR / 2 and (host in hosts or step <= max(WEEK, 2 * longest)):
            elapsed, longest = elapsed + step, max(longest, step)
        else:
            elapsed -= YEAR - step
        yield elapsed


def _same_episode(old: RuleMatch, new: RuleMatch) -> bool:
    if not (old.stamp and new.stamp):
        return old.stamp is new.stamp
    since_last = new.stamp.seconds - (old.last_stamp or old.stamp).seconds
    return -1 <= since_last <= PAUSE_SECONDS and new.stamp.seconds - old.stamp.seconds <= MAX_EPISODE_SECONDS
