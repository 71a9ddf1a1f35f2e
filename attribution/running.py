"""A job that has not ended. The engine has no clock, so whoever watches the job's output says what it saw, and when."""

from msgspec import Struct

from attribution.scope.progress import Progress


class Observation(Struct, frozen=True):
    """Epoch seconds."""

    alive_at: float | None  # it logged progress after this
    silent_since: float  # and none after this
    as_of: float | None = None  # the silence had lasted until then; None while it is too short to matter

    def stall(self, progress: Progress) -> float | None:
        """The seconds for which training has stood still, if its own rhythm does not account for them."""
        if self.as_of is None or progress.finished or not progress.trained:
            return None
        silence = self.as_of - self.silent_since
        return silence if silence > (progress.patience or 0) else None
