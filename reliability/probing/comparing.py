"""Comparing the results of the probe's checks for corruption among the ranks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import median_low
from typing import Any, NamedTuple

from ingest.readers.ranks.heartbeats import RankHeartbeat

# Batches differ, and so do their gradients. A flipped exponent differs by far more.
TIMES_THE_MEDIAN = 100
_Results = Sequence[tuple[RankHeartbeat, Any]]


class Check(NamedTuple):
    name: str
    results: Callable[[RankHeartbeat], Sequence[tuple[int, Any]]]
    peers: Callable[[RankHeartbeat], Hashable]
    odd_ones: Callable[[_Results], list[RankHeartbeat] | None]  # None if they disagree, and no side is the larger
    finding: str
    disagreement: str


class Round(NamedTuple):
    """One check at one step."""

    step: int
    check: Check
    odd: list[RankHeartbeat]
    undecided: bool

    @property
    def passed(self) -> bool:
        return not (self.odd or self.undecided)


def _outvoted(results: _Results) -> list[RankHeartbeat] | None:
    usual, count = Counter(value for _, value in results).most_common(1)[0]
    return [beat for beat, value in results if value != usual] if 2 * count > len(results) else None


def _outlying(results: _Results) -> list[RankHeartbeat] | None:
    """When most gradients are not finite, the model has diverged, and no rank is to blame."""
    finite = [norm for _, norm in results if norm is not None]
    if 2 * len(finite) <= len(results):
        return None
    bar = TIMES_THE_MEDIAN * median_low(finite) if len(finite) > 2 else 0
    return [beat for beat, norm in results if norm is None or 0 < bar < norm]


HASH = Check(
    "hash",
    lambda beat: beat.hashes,
    lambda beat: beat.shard,
    _outvoted,
    "its parameters differed from those of most replicas",
    "the replicas' parameters differed, and no majority shows which are right",
)
CANARY = Check(
    "canary",
    lambda beat: beat.canaries,
    lambda beat: beat.hardware,
    _outvoted,
    "it got another result from the canary than most devices of its kind",
    "devices of one kind got different results from the canary, and no majority shows which are right",
)
GRADIENT = Check(
    "gradient",
    lambda beat: beat.norms,
    lambda beat: beat.role,
    _outlying,
    f"its gradient, before it was reduced, was not finite or over {TIMES_THE_MEDIAN} times its peers'",
    "",
)
CHECKS = (HASH, CANARY, GRADIENT)


def new_rounds(beats: Sequence[RankHeartbeat], judged: dict[str, int]) -> list[Round]:
    """Those after `judged` that every rank has got to, oldest first."""
    rounds = (one for check in CHECKS for one in _rounds_of(check, beats, judged.get(check.name, -1)))
    return sorted(rounds, key=lambda one: (one.step, one.passed))


def _rounds_of(check: Check, beats: Sequence[RankHeartbeat], after: int) -> Iterator[Round]:
    reached = min(beat.step or 0 for beat in beats)
    by_step: dict[int, dict[Hashable, list[tuple[RankHeartbeat, Any]]]] = defaultdict(lambda: defaultdict(list))
    for beat in beats:
        for step, value in check.results(beat):
            if after < step <= reached:
                by_step[step][check.peers(beat)].append((beat, value))
    taking_part = sum(bool(check.results(beat)) for beat in beats)
    for step, groups in by_step.items():
        heard = sum(map(len, groups.values()))
        # A rank that is in that step has yet to run the check. One that is far ahead has forgotten it.
        is_whole = heard == len(beats) or (heard == taking_part and step < reached)
        verdicts = [check.odd_ones(results) for results in groups.values() if len(results) > 1]
        if verdicts and is_whole:
            yield Round(step, check, [beat for odd in verdicts for beat in odd or ()], None in verdicts)
