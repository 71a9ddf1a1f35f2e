"""A diagnosis for a terminal."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from attribution.diagnosis import PARTIAL, PRESENT, Citation, DiagnosisResult
from attribution.enums import EvidenceRole, SubDomain
from attribution.masking import printable
from attribution.render.phrases import (
    ALTERNATIVES_HEADING,
    GAPS_HEADING,
    RUNNERS_UP_HEADING,
    describe_gap,
    describe_sources,
    facts,
    origin,
    rank_heading,
    rank_lines,
    role_heading,
    runners_up,
    title,
)
from attribution.rule_schema import SymptomKind
from attribution.titles import sub_domain_name

Style = Callable[[str], str]

MAX_ITEMS = {EvidenceRole.ROOT: 6, EvidenceRole.SYMPTOM: 10, EvidenceRole.CONTEXT: 6}


def as_text(diagnosis: DiagnosisResult, width: int = 100, strong: Style = str, faint: Style = str) -> str:
    """`strong` and `faint` colour a line. Only the first items of each role are shown."""

    def wrap(text: str, first: str = "") -> str:
        indent = " " * len(first)
        return textwrap.fill(
            printable(text), width, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
        )

    def item_lines(item: Citation, depth: int) -> Iterator[str]:
        margin = "  " * depth
        sources = describe_sources(item)
        yield wrap(item.title + (f" ({sources})" if sources else ""), f"{margin}- ")
        quoted = printable(f"{origin(item)}  {item.text}").strip()
        if item.role is EvidenceRole.ROOT:
            yield wrap(quoted, f"{margin}  ")
        else:
            yield faint(f"{margin}  " + textwrap.shorten(quoted, max(40, width - len(margin) - 2), placeholder=" …"))
        if item.role is EvidenceRole.CONTEXT:
            yield wrap(item.reason, f"{margin}  ")

    lines = [strong(wrap(title(diagnosis))), wrap(diagnosis.summary)]
    if rows := [wrap(value, f"  {label:<15}") for label, value in facts(diagnosis)]:
        lines += ["", *rows]
    if diagnosis.alternatives:
        lines += ["", strong(ALTERNATIVES_HEADING)]
        lines += [
            wrap(f"{item.title} ({sub_domain_name(item.sub_domain).lower()}). {item.check}", "  - ")
            for item in diagnosis.alternatives
        ]
    if picture := diagnosis.rank_picture:
        lines += ["", strong(rank_heading(picture)), *(wrap(line, "  - ") for line in rank_lines(picture))]
    for role in EvidenceRole:
        if items := _worth_showing(list(_nested(diagnosis.evidence, role))):
            lines += ["", strong(role_heading(role, diagnosis))]
            lines += [line for item, depth in items[: MAX_ITEMS[role]] for line in item_lines(item, depth)]
            if (hidden := len(items) - MAX_ITEMS[role]) > 0:
                lines.append(f"  and {hidden} more (see --format markdown or json)")
    undecided = diagnosis.sub_domain in (SubDomain.UNATTRIBUTED, SubDomain.AMBIGUOUS)
    gaps = [
        describe_gap(entry)
        for entry in diagnosis.coverage
        if entry.status != PRESENT and (undecided or entry.status == PARTIAL)
    ]
    for heading, notes in (
        (RUNNERS_UP_HEADING, runners_up(diagnosis)),
        ("Notes", diagnosis.notes),
        (GAPS_HEADING, gaps),
    ):
        if notes:
            lines += ["", strong(heading), *(wrap(note, "  - ") for note in notes)]
    return "\n".join(lines) + "\n"


def _worth_showing(items: list[tuple[Citation, int]]) -> list[tuple[Citation, int]]:
    """Every job prints the same teardown, so it is shown only when there is nothing else."""
    return [(item, depth) for item, depth in items if item.kind != SymptomKind.TEARDOWN] or items


def _nested(
    trail: Sequence[Citation], role: EvidenceRole, under: int | None = None, depth: int = 1
) -> Iterator[tuple[Citation, int]]:
    """The items of one role with their depths, each below the item that it follows from."""
    for index, item in enumerate(trail):
        cause = item.explained_by
        if item.role is role and (cause if cause is not None and trail[cause].role is role else None) == under:
            yield item, depth
            yield from _nested(trail, role, index, depth + 1)
