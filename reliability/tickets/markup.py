"""A ticket as Markdown, Jira's wiki markup or HTML. Text from logs, jobs and people is always escaped."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from html import escape
from typing import NamedTuple
from urllib.parse import quote

from attribution.masking import sanitize
from attribution.render.markdown import code_block, escape_markdown
from attribution.rule_schema import device_name
from attribution.titles import outcome_name, sub_domain_name
from reliability.causes import cause_title, verdict_title
from reliability.models import Incident
from reliability.tickets.details import TicketAttempt, TicketDetails, TicketMove

# Jira's limit on a text field. Jira counts UTF-16 units, and a browser sends each line break as two characters.
MAX_TICKET_LENGTH = 32_767

_MARKDOWN_BLOCK_START = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)])")
# Jira ignores a hyphen or an underscore inside a word.
_JIRA_MARKUP = re.compile(
    r"[\\&<+^~|*{}\[\]!#]|(?<=mailto):|\?(?=\?)|(?<=\?)\?|(?<![^\W_])[-_]|[-_](?![^\W_])"
    r"|:(?=[()PD/])|;(?=\))|\((?=(?:[yni/x!+?*-]|on|off|\*[rgby]|flag|flagoff)\))"
)
# Not every reader of this markup lets a backslash escape these.
_JIRA_ENTITIES = {character: f"&#{ord(character)};" for character in "\\&<+^~|"}
_JIRA_BLOCK_START = re.compile(r"^(h[1-6]|bq)\.", re.IGNORECASE)
_NOFORMAT = re.compile(r"\{(?=noformat)", re.IGNORECASE)


class HeadingBlock(NamedTuple):
    text: str
    level: int = 2


class ParagraphBlock(NamedTuple):
    text: str


class BulletsBlock(NamedTuple):
    items: Sequence[str]


class TableBlock(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class CodeBlock(NamedTuple):
    """Text that is shown exactly as it is."""

    text: str


class LinkBlock(NamedTuple):
    label: str
    url: str


TicketBlock = HeadingBlock | ParagraphBlock | BulletsBlock | TableBlock | CodeBlock | LinkBlock


class SizeLimit(NamedTuple):
    rows: int  # of each list
    characters: int  # of each piece of text


# The limits are tried in turn until the ticket fits. The last fits even if every character needs an escape.
SIZE_LIMITS = [
    SizeLimit(60, 4000),
    SizeLimit(30, 2000),
    SizeLimit(20, 1000),
    SizeLimit(10, 500),
    SizeLimit(5, 250),
    SizeLimit(2, 100),
]


def outline(incident: Incident, details: TicketDetails, url: str, limit: SizeLimit) -> list[TicketBlock]:
    """The ticket as blocks of plain text, which each markup then escapes in its own way."""
    return [_clipped(block, limit.characters) for block in _blocks(incident, details, url, limit.rows)]


def in_utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def as_markdown(incident: Incident, details: TicketDetails, url: str) -> str:
    return _fitted(incident, details, url, markdown_of)


def as_jira(incident: Incident, details: TicketDetails, url: str) -> str:
    return _fitted(incident, details, url, jira_of)


def as_html(incident: Incident, details: TicketDetails, url: str) -> str:
    """For pasting into an editor that takes no wiki markup, such as Jira Cloud's."""
    return _fitted(incident, details, url, _html)


def length_in_jira(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2 + text.count("\n")


def escape_jira(text: str) -> str:
    """Escape text for use inside a line of Jira markup."""
    escaped = _JIRA_MARKUP.sub(lambda found: _JIRA_ENTITIES.get(found[0], "\\" + found[0]), " ".join(text.split()))
    return _JIRA_BLOCK_START.sub(r"\1&#46;", escaped)


def _blocks(incident: Incident, details: TicketDetails, url: str, rows: int) -> Iterator[TicketBlock]:
    yield HeadingBlock(f"Incident {incident.pk}: {incident.title}", level=1)
    yield ParagraphBlock(incident.summary)
    yield BulletsBlock(list(_facts(incident)))
    if url:
        yield LinkBlock("Open it in Firstfault", url)
    yield from (HeadingBlock("What to do"), ParagraphBlock(incident.action))
    yield from _section(
        "Overridden by a reviewer", BulletsBlock(list(_overrides(details))[:rows]), len(details.overrides)
    )
    yield from _section("Related incidents", BulletsBlock(list(map(_move, details.moves))[:rows]), len(details.moves))
    yield from (HeadingBlock("Impact"), BulletsBlock(list(_impact(incident))))
    if details.attempts:
        header = ("Job", "Name", "Owner", "Outcome", "GPUs", "GPU-hours lost")
        yield from _section(
            "Jobs", TableBlock(header, list(map(_job, details.attempts[:rows]))), incident.attempt_count
        )
    devices = [(device.node, device_name(device.device), device.uuid, device.serial) for device in details.devices]
    yield from _section("Devices", TableBlock(("Node", "Device", "UUID", "Serial"), devices[:rows]), len(devices))
    outages = [
        (outage.node, in_utc(outage.start), in_utc(outage.end) if outage.end else "still out of service", outage.reason)
        for outage in details.outages
    ]
    yield from _section("Outages", TableBlock(("Node", "From", "To", "Reason"), outages[:rows]), len(outages))
    if details.root_lines:
        yield HeadingBlock(
            f"Log lines that {'the automatic diagnosis cites' if details.overrides else 'show the cause'}"
        )
    for line in details.root_lines[:rows]:
        where = ", ".join(filter(None, [line.node, line.file, f"line {line.line}" if line.line else ""]))
        yield from (ParagraphBlock(f"{line.title} ({where}):"), CodeBlock(line.text))
    entries = [(in_utc(entry.time), entry.text) for entry in details.timeline]
    yield from _section("Timeline", TableBlock(("Time", "What happened"), entries[:rows]), len(entries))
    if details.notes:
        yield HeadingBlock(
            "Notes" if len(details.notes) <= rows else f"The last {rows} of {len(details.notes):,} notes"
        )
    for note in details.notes[-rows:]:
        edited = f", edited {in_utc(note.edited_at)}" if note.edited_at else ""
        yield from (ParagraphBlock(f"By {note.author}, {in_utc(note.time)}{edited}:"), CodeBlock(note.text))


def _section(title: str, body: BulletsBlock | TableBlock, total: int) -> Iterator[TicketBlock]:
    if given := len(body.items if isinstance(body, BulletsBlock) else body.rows):
        yield from (HeadingBlock(title), body)
        if total > given:
            yield ParagraphBlock(f"And {total - given:,} more.")


def _facts(incident: Incident) -> Iterator[str]:
    status = "dismissed as a false alarm" if incident.dismissed else incident.status
    status += " automatically" if incident.auto_resolution else ""
    status = "retracted, since it no longer has any job, outage or fault" if incident.retracted else status
    facts = {
        "Cluster": incident.cluster.name,
        "Sub-domain": sub_domain_name(incident.sub_domain),
        "Cause": cause_title(incident.cause),
        "Confidence": incident.confidence,
        "Nodes": incident.node_list,
        "Shared component": incident.component,
        "Began": in_utc(incident.start),
        "Status": status
        + (", and may be retracted because its jobs are still running" if incident.provisional else ""),
        "Assignee": str(incident.assignee or ""),
        "Fix": incident.get_fix_display(),
        "Follow-up (done)" if incident.follow_up_done else "Follow-up": incident.follow_up,
    }
    return (f"{label}: {value}" for label, value in facts.items() if value)


def _overrides(details: TicketDetails) -> Iterator[str]:
    for override in details.overrides:
        before = verdict_title(override.engine_sub_domain, override.engine_cause)
        after = verdict_title(override.sub_domain, override.cause)
        reason = f" Reason: {override.reason}" if override.reason else ""
        yield f"{override.author} changed the verdict from “{before}” to “{after}”.{reason}"


def _move(move: TicketMove) -> str:
    jobs = f"job {move.job}" + (f" and {move.attempts - 1:,} more" if move.attempts > 1 else "")
    target = f", into incident {move.to_incident}" if move.to_incident else ""
    return f"An override by {move.author} moved {jobs} out of incident {move.from_incident}{target}."


def _impact(incident: Incident) -> Iterator[str]:
    attempts, outages = incident.attempt_count, incident.outage_count
    if attempts:
        about = ", estimated" if incident.loss_estimated else ""
        yield f"{attempts:,} job attempt{'s' * (attempts > 1)}: {incident.job_loss:,.1f} GPU-hours lost{about}"
    if outages:
        so_far = "" if incident.end else " so far"
        yield f"{outages:,} outage{'s' * (outages > 1)}: {incident.capacity_loss:,.1f} GPU-hours of downtime{so_far}"
    if not attempts and not outages:
        yield "No job is known to have failed because of it, and no outage is recorded."


def _job(attempt: TicketAttempt) -> tuple[str, ...]:
    job = attempt.job + (f", attempt {attempt.attempt}" if attempt.attempt > 1 else "")
    owner, gpus = (
        ", ".join(filter(None, [attempt.user, attempt.account])),
        "" if attempt.gpus is None else f"{attempt.gpus:,}",
    )
    return job, attempt.name, owner, outcome_name(attempt.outcome), gpus, f"{attempt.gpu_hours_lost:,.1f}"


def _clipped(block: TicketBlock, max_length: int) -> TicketBlock:
    def clip(text: str) -> str:
        text = sanitize(text)  # mask before cutting, because half of a secret would not be recognised
        return text if len(text) <= max_length else text[: max_length - 1] + "…"

    match block:
        case HeadingBlock() | ParagraphBlock() | CodeBlock():
            return block._replace(text=clip(block.text))
        case BulletsBlock(items):
            return BulletsBlock(list(map(clip, items)))
        case TableBlock(header, rows):
            return TableBlock(header, [list(map(clip, row)) for row in rows])
    return block


def _fitted(incident: Incident, details: TicketDetails, url: str, write: Callable[[TicketBlock], str]) -> str:
    url = quote(url, safe=":/%[]")
    for limit in SIZE_LIMITS:
        text = "\n\n".join(filter(None, map(write, outline(incident, details, url, limit)))) + "\n"
        if length_in_jira(text) <= MAX_TICKET_LENGTH:
            break
    return text


def markdown_of(block: TicketBlock) -> str:
    def line(text: str) -> str:
        return _MARKDOWN_BLOCK_START.sub(r"\1\\\2", escape_markdown(text))

    def row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escape_markdown, cells))} |"

    match block:
        case HeadingBlock(text, level):
            return f"{'#' * (level + 1)} {escape_markdown(text)}"
        case ParagraphBlock(text):
            return line(text)
        case BulletsBlock(items):
            return "\n".join(f"- {line(item)}" for item in items)
        case TableBlock(header, rows):
            return "\n".join([row(header), "|" + "---|" * len(header), *map(row, rows)])
        case CodeBlock(text):
            return code_block(text)
        case LinkBlock(label, url):
            return f"[{label}]({url})"


def jira_of(block: TicketBlock) -> str:
    def row(cells: Sequence[str], bar: str = "|") -> str:
        return bar + bar.join(escape_jira(cell) or " " for cell in cells) + bar

    match block:
        case HeadingBlock(text, level):
            return f"h{level + 1}. {escape_jira(text)}"
        case ParagraphBlock(text):
            return escape_jira(text)
        case BulletsBlock(items):
            return "\n".join(f"* {escape_jira(item)}" for item in items)
        case TableBlock(header, rows):
            return "\n".join([row(header, "||"), *map(row, rows)])
        case CodeBlock(text):
            # Nothing can be escaped inside this macro, so a space keeps the text from closing it.
            return "{noformat}\n" + _NOFORMAT.sub("{ ", text) + "\n{noformat}"
        case LinkBlock(label, url):
            return f"[{label}|{url}]"


def _html(block: TicketBlock) -> str:
    def each(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    match block:
        case HeadingBlock(text, level):
            return each(f"h{level + 1}", [text])
        case ParagraphBlock(text):
            return each("p", [text])
        case BulletsBlock(items):
            return f"<ul>{each('li', items)}</ul>"
        case TableBlock(header, rows):
            body = "".join(f"<tr>{each('td', cells)}</tr>" for cells in rows)
            return f"<table><tr>{each('th', header)}</tr>{body}</table>"
        case CodeBlock(text):
            return f"<pre>{each('code', [text])}</pre>"
        case LinkBlock(label, url):
            return f'<p><a href="{escape(url)}">{escape(label)}</a></p>'
