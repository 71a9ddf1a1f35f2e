"""Which replicas the corruption checks single out in one step."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_low

from firstfault_probe.spares.messages import Report

# Batches differ, and so do their gradients. A flipped exponent differs by far more.
OUTLIER_FACTOR = 100


def wrong_weights(votes: Sequence[Report]) -> list[int] | None:
    """None if the weights differ and no majority shows which are right."""
    return _outvoted({rank: vote.hash for rank, vote in enumerate(votes)})


def wrong_canaries(votes: Sequence[Report]) -> list[int]:
    alike: dict[str, dict[int, str | None]] = defaultdict(dict)
    for rank, vote in enumerate(votes):
        if vote.canary:
            alike[vote.hardware][rank] = vote.canary
    return [rank for results in alike.values() for rank in _outvoted(results) or ()]


def outlying_gradients(votes: Sequence[Report]) -> set[int]:
    """When most gradients are not finite, the model has diverged, and no rank stands out."""
    norms = {rank: vote.norm for rank, vote in enumerate(votes) if vote.norm is not None}
    finite = list(filter(math.isfinite, norms.values()))
    if 2 * len(finite) <= len(norms):
        return set()
    limit = OUTLIER_FACTOR * median_low(finite) if len(finite) > 2 else 0
    return {rank for rank, norm in norms.items() if not math.isfinite(norm) or 0 < limit < norm}


def _outvoted(results: Mapping[int, str | None]) -> list[int] | None:
    usual, count = Counter(results.values()).most_common(1)[0]
    return [rank for rank, result in results.items() if result != usual] if 2 * count > len(results) else None
