"""How long repairs take. An open one has taken at least its age, and leaving it out flatters the figure."""

from collections.abc import Sequence

from msgspec import Struct


class Repairs(Struct, frozen=True):
    mean_hours: float | None
    median_hours: float | None
    p90_hours: float | None
    finished: int
    open: int
    oldest_open_hours: float | None
    median_with_open_hours: float | None  # null while more than half are still open


def percentile(ordered: Sequence[float], level: float) -> float | None:
    """Interpolated linearly."""
    if not ordered:
        return None
    below, fraction = divmod(level * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * fraction
