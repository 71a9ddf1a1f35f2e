"""The supervisor's decisions: which process has each rank, whether a step counts, and who must go. It does no I/O."""

from collections import deque
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from firstfault_probe.spares.messages import ABSENT_SECONDS, Phase, Plan, Report
from firstfault_probe.spares.votes import outlying_gradients, wrong_canaries, wrong_weights

DIED, HUNG, CORRUPTED = "died", "hung", "corrupted"
DID = {DIED: "died", HUNG: "hung", CORRUPTED: "computed a wrong result"}
MAX_REGROUPS = 3
_WAITING = (Phase.EXCHANGING, Phase.CUT_OFF, Phase.VOTED)


class Limits(NamedTuple):
    replicas: int
    spares: int
    dead_seconds: float = 2
    hang_seconds: float = 60
    start_seconds: float = 600


class Eviction(NamedTuple):
    rank: int
    cause: str
    step: int
    node: str
    device: str
    spare: str  # its node
    detected: float


class Swap(NamedTuple):
    """An eviction is a swap once the spare has done the step, which shows that the step itself was not at fault."""

    eviction: Eviction
    resumed: float
    lost_seconds: float


class Roster:
    def __init__(self, limits: Limits, store: str, now: float) -> None:
        self.plan = Plan(store)
        self.swaps: list[Swap] = []
        self._limits = limits
        self._known: dict[str, Report] = {}  # each process's last report
        self._round_at = self._moved_at = now  # the second is the last commit, or the end of a pause
        self._absent: dict[str, tuple[float, str]] = {}  # since when, and the cause if it stays away
        self._waited_since: float | None = None
        self._cut_off_since: float | None = None
        self._holders: set[str] = set()  # the processes that have the state of the last committed step
        self._pending: list[Eviction] = []
        self._doubted: set[int] = set()
        self._regroups = 0
        self._step_seconds: deque[float] = deque(maxlen=20)

    @property
    def has_succeeded(self) -> bool:
        return self.plan.finished and all(self._known[name].phase == Phase.LEFT for name in self.plan.ranks)

    @property
    def lost_spares(self) -> bool:
        return any(self._fate(name) for name in list(self._known) if name not in self.plan.ranks)

    @property
    def is_over(self) -> bool:
        """Whether no replica has anything left to do, such as saving the model."""
        ended = (self._known[name].phase in (Phase.LEFT, Phase.CRASHED) or self._fate(name) for name in self.plan.ranks)
        return bool(self.plan.finished or self.plan.stopped) and all(ended)

    def hear(self, reports: Mapping[str, Report], now: float) -> None:
        """Take one round's reports, and update the plan."""
        self._note(reports, now)
        if self.plan.finished or self.plan.stopped:
            return
        if not self.plan.ranks:
            self._begin(reports, now)
            return
        replicas = [self._known[name] for name in self.plan.ranks]
        fates = {rank: fate for rank, name in enumerate(self.plan.ranks) if (fate := self._fate(name))}
        if all(one.phase == Phase.LEFT for one in replicas):
            self.plan = self.plan._replace(finished=True)
        elif lost := fates or self._hung(replicas, now):
            self._replace(lost, reports, now)
        elif all(self._is_in(one, Phase.VOTED) for one in replicas):
            self._judge(replicas, reports, now)
        elif all(name in reports for name in self.plan.ranks):
            self._mend_connections(replicas, now)

    def _note(self, reports: Mapping[str, Report], now: float) -> None:
        # The lighthouse waits this long only for a process that has a heartbeat, as when it holds the GIL.
        cause = HUNG if now - self._round_at >= self._limits.hang_seconds else DIED
        self._known |= reports
        self._absent = {name: self._absent.get(name, (now, cause)) for name in self._known if name not in reports}
        self._round_at = now

    def _fate(self, name: str) -> str:
        """Why this process is lost, if it is. One that left the loop early is found when the others wait for it."""
        if (phase := self._known[name].phase) == Phase.CRASHED:
            return DIED
        if not (absence := self._absent.get(name)) or phase == Phase.LEFT:
            return ""
        since, cause = absence
        return cause if self._round_at - since >= self._limits.dead_seconds - ABSENT_SECONDS else ""

    def _is_in(self, report: Report, *phases: Phase) -> bool:
        return report.phase in phases and (report.trial, report.step) == (self.plan.trial, self.plan.committed + 1)

    def _begin(self, reports: Mapping[str, Report], now: float) -> None:
        limits, present = self._limits, sorted(reports, key=lambda name: reports[name].task)
        if len(present) < limits.replicas + limits.spares and now - self._moved_at < limits.start_seconds:
            return
        if len(present) < limits.replicas:
            self._stop(f"Only {len(present)} of {limits.replicas} replicas started within {limits.start_seconds:g} s")
            return
        self._holders, self._moved_at = {present[0]}, now
        self.plan = self.plan._replace(committed=reports[present[0]].step - 1)
        self._regroup(present[: limits.replicas])

    def _hung(self, replicas: Sequence[Report], now: float) -> dict[int, str]:
        """The replicas that at least half have waited for. When all are slow, the cause is none of them."""
        late = {rank: one for rank, one in enumerate(replicas) if not self._is_in(one, *_WAITING)}
        if is_paused := any(one.phase == Phase.PAUSED for one in replicas):
            self._moved_at = now
        if is_paused or not late or 2 * len(late) > len(replicas):
            self._waited_since = None
            return {}
        if self._waited_since is None:
            self._waited_since = now
        waited, limits = now - self._waited_since, self._limits
        return {
            rank: HUNG
            for rank, one in late.items()
            if waited >= max(limits.hang_seconds, limits.start_seconds if one.phase == Phase.STARTING else 0)
        }

    def _mend_connections(self, replicas: Sequence[Report], now: float) -> None:
        """A failed exchange usually means a death, which takes a while to show."""
        if not any(self._is_in(one, Phase.CUT_OFF) for one in replicas):
            return
        if self._cut_off_since is None:
            self._cut_off_since = now
        elif now - self._cut_off_since >= self._limits.dead_seconds:
            self._regroups += 1
            if self._regroups > MAX_REGROUPS:
                self._stop("All replicas answer, but they cannot reach each other")
            else:
                self._regroup(self.plan.ranks)

    def _judge(self, votes: Sequence[Report], reports: Mapping[str, Report], now: float) -> None:
        outlying = outlying_gradients(votes)
        if (outvoted := wrong_weights(votes)) is None:
            self._stop("The replicas' weights differ, and no majority shows which are right")
        elif wrong := {*outvoted, *wrong_canaries(votes), *(self._doubted - outlying)}:
            self._replace(dict.fromkeys(wrong, CORRUPTED), reports, now)
        elif outlying and not self._doubted:
            # A bad batch gives the same gradient again, and a device's slip does not.
            self._doubted = outlying
            self._retry()
        else:
            self._commit(now, is_end=votes[0].is_end)

    def _commit(self, now: float, *, is_end: bool) -> None:
        seconds = now - self._moved_at
        if self._pending:
            lost = max(0.0, seconds - median(self._step_seconds or [0]))
            self.swaps += (Swap(eviction, now, lost) for eviction in self._pending)
        else:
            self._step_seconds.append(seconds)
        self._moved_at, self._holders, self._pending, self._doubted = now, set(self.plan.ranks), [], set()
        self._regroups, self._waited_since = 0, None
        self.plan = self.plan._replace(committed=self.plan.committed + 1, finished=is_end)

    def _replace(self, lost: Mapping[int, str], reports: Mapping[str, Report], now: float) -> None:
        ranks, step = list(self.plan.ranks), self.plan.committed + 1
        gone, earlier = {rank: self._known[ranks[rank]] for rank in sorted(lost)}, self.plan.evicted
        self.plan = self.plan._replace(evicted=[*earlier, *(ranks[rank] for rank in gone)])
        self._holders -= set(self.plan.evicted)
        idle = [name for name, one in reports.items() if one.phase == Phase.SPARE and name not in (*ranks, *earlier)]
        idle.sort(key=lambda name: (any(reports[name].node == one.node for one in gone.values()), reports[name].task))
        del idle[self._limits.spares - len(earlier) :]
        for rank, one in gone.items():
            what = f"Rank {rank} on {one.node} {DID[lost[rank]]} at step {step}"
            if any(eviction.rank == rank for eviction in self._pending):
                return self._stop(f"Rank {rank} failed at step {step} on a spare too, so the cause may be in the job")
            if not self._holders:
                return self._stop(f"No replica that has the model's state is left at step {step}")
            if not idle:
                return self._stop(f"{what}, and no spare is left")
            ranks[rank] = idle.pop(0)
            self._pending.append(Eviction(rank, lost[rank], step, one.node, one.device, reports[ranks[rank]].node, now))
        self._doubted = set()
        return self._regroup(ranks)

    def _regroup(self, ranks: Sequence[str]) -> None:
        donor = next(rank for rank, name in enumerate(ranks) if name in self._holders)
        newcomers = [rank for rank, name in enumerate(ranks) if name not in self._holders]
        self.plan = self.plan._replace(group=self.plan.group + 1, ranks=ranks, donor=donor, newcomers=newcomers)
        self._retry()

    def _retry(self) -> None:
        self._waited_since = self._cut_off_since = None
        self.plan = self.plan._replace(trial=self.plan.trial + 1)

    def _stop(self, reason: str) -> None:
        self.plan = self.plan._replace(stopped=reason)
