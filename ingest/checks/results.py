"""What came of a check, and the messages about checks of idle nodes. Their JSON is a public interface."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

NodeName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
MAX_DETAIL = 300
MAX_AT_ONCE = 100
# No idle check holds its node for longer, so one that has not reported by then no longer counts against the cap.
IDLE_CHECK_MINUTES = 90


class Tool(StrEnum):
    DCGMI = "dcgmi diag"
    NCCL = "nccl-tests"
    COMPUTATION = "the fixed computation"
    PAIRS = "the tests in pairs"
    ALL = "the check"


class CheckStatus(StrEnum):
    """From the best to the worst. Only `failed` says that the node is bad."""

    NOT_RUN = "not_run"
    PASSED = "passed"
    UNCLEAR = "unclear"
    FAILED = "failed"


class CheckOutcome(Struct, frozen=True, omit_defaults=True):
    node: NodeName
    tool: Tool
    status: CheckStatus
    detail: Annotated[str, Meta(max_length=MAX_DETAIL)] = ""

    def __str__(self) -> str:
        opening = {
            CheckStatus.NOT_RUN: "could not run",
            CheckStatus.PASSED: "passed",
            CheckStatus.UNCLEAR: "had no clear result in",
            CheckStatus.FAILED: "failed",
        }[self.status]
        return f"{self.node} {opening} {self.tool}. {self.detail}".strip()


class Report(Struct, frozen=True):
    """A tool's output, in a format that the health readers know."""

    node: str
    tool: Tool
    text: str


class Checked(Struct):
    outcomes: list[CheckOutcome] = []
    reports: list[Report] = []

    def add(self, other: "Checked") -> None:
        self.outcomes += other.outcomes
        self.reports += other.reports

    def failures(self) -> list[CheckOutcome]:
        """One for each node that failed."""
        return list({one.node: one for one in self.outcomes[::-1] if one.status is CheckStatus.FAILED}.values())[::-1]


class IdleNodes(Struct, frozen=True, forbid_unknown_fields=True):
    nodes: Annotated[list[NodeName], Meta(max_length=200_000)]
    at_once: Annotated[int, Meta(ge=1, le=MAX_AT_ONCE)]
    every_hours: Annotated[int, Meta(ge=1, le=24 * 90)]


class DueNodes(Struct, frozen=True):
    nodes: list[str]


class CheckOutcomes(Struct, frozen=True, forbid_unknown_fields=True):
    outcomes: Annotated[list[CheckOutcome], Meta(max_length=len(Tool) * MAX_AT_ONCE)]


def outcome(node: str, tool: Tool, status: CheckStatus, detail: str = "") -> CheckOutcome:
    """`detail` may be a tool's own words, which go on to terminals and into Slurm's reasons."""
    words = "".join(letter if letter.isprintable() else " " for letter in detail[: 10 * MAX_DETAIL]).split()
    return CheckOutcome(node, tool, status, " ".join(words)[:MAX_DETAIL])
