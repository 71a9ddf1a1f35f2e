"""A diagnosis as Markdown, for a ticket or a chat. Text from logs stays text."""

import re
from collections.abc import Iterator

from attribution.diagnosis import PRESENT, Citation, DiagnosisResult
from attribution.enums import EvidenceRole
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
from attribution.titles import sub_domain_name

# The last three alternatives stop a bare address from becoming a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|@|(?<=www)\.")
# GitHub and GitLab look for references after the Markdown is rendered, so a backslash does not stop them. This does.
ZERO_WIDTH_SPACE = "\u200b"
_REFERENCE = re.compile(r"[@#!~&$%^](?=[\w\"\\])|\bGH-(?=\d)", re.IGNORECASE)


def without_references(text: str) -> str:
    """The text mentions nobody, and links to no issue."""
    return _REFERENCE.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)


def escape_markdown(text: str) -> str:
    """Escape text for use inside a line."""
    return without_references(_MARKUP.sub(lambda found: "\\" + found[0], " ".join(printable(text).split())))


def code_block(text: str, indent: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return "\n".join(indent + line for line in (fence, *printable(text).splitlines(), fence))


def as_markdown(diagnosis: DiagnosisResult) -> str:
    return "\n\n".join(_paragraphs(diagnosis)) + "\n"


def _paragraphs(diagnosis: DiagnosisResult) -> Iterator[str]:
    yield f"## {escape_markdown(title(diagnosis))}"
    yield f"**{escape_markdown(diagnosis.summary)}**"
    yield "\n".join(f"- {label}: {escape_markdown(value)}" for label, value in facts(diagnosis))
    if diagnosis.alternatives:
        yield f"### {ALTERNATIVES_HEADING}"
        yield "\n".join(
            f"- **{escape_markdown(item.title)}** ({sub_domain_name(item.sub_domain).lower()}). "
            + escape_markdown(item.check)
            for item in diagnosis.alternatives
        )
    if picture := diagnosis.rank_picture:
        yield f"### {escape_markdown(rank_heading(picture))}"
        yield "\n".join(f"- {escape_markdown(line)}" for line in rank_lines(picture))
    for role in EvidenceRole:
        if items := [item for item in diagnosis.evidence if item.role is role]:
            yield f"### {role_heading(role, diagnosis)}"
            yield from map(_item, items)
    gaps = [describe_gap(item) for item in diagnosis.coverage if item.status != PRESENT]
    for heading, lines in (
        (RUNNERS_UP_HEADING, runners_up(diagnosis)),
        ("Notes", diagnosis.notes),
        (GAPS_HEADING, gaps),
    ):
        if lines:
            yield f"### {heading}"
            yield "\n".join(f"- {escape_markdown(line)}" for line in lines)


def _item(item: Citation) -> str:
    about = escape_markdown(", ".join(filter(None, [describe_sources(item), origin(item)])))
    heading = f"- **{escape_markdown(item.title)}**{f' ({about})' if about else ''}. {escape_markdown(item.reason)}"
    return f"{heading}\n{code_block(item.text, indent='  ')}"
