"""Where a fleet's time in service went."""

from typing import NamedTuple

from msgspec import Struct

from reliability.metrics.intervals import share

KINDS = ("fault", "planned", "neither")


class Hours(Struct):
    in_service: float = 0.0
    fault: float = 0.0
    planned: float = 0.0
    neither: float = 0.0

    @property
    def up(self) -> float:
        return max(0.0, self.in_service - self.fault - self.planned - self.neither)

    @property
    def availability(self) -> float | None:
        """Time that was meant to be idle counts neither for the fleet nor against it."""
        return share(self.up, self.up + self.fault)


class Capacity(NamedTuple):
    gpu_hours: Hours
    node_hours: Hours
    hours: float  # for which the fleet had any node at all

    @property
    def availability(self) -> float | None:
        return (self.gpu_hours if self.gpu_hours.in_service else self.node_hours).availability

    @property
    def mean_gpus(self) -> float | None:
        return share(self.gpu_hours.in_service, self.hours) or None
