"""A ticket's sections as plain text, which each markup then makes safe in its own way."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from attribution.masking import sanitize
from reliability.models import Incident
from reliability.tickets.details import Details, TicketAttempt


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str


class Bullets(NamedTuple):
    items: Sequence[str]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Quoted(NamedTuple):
    """Shown exactly as it is."""

    text: str


class Link(NamedTuple):
    label: str
    address: str


Block = Heading | Paragraph | Bullets | Table | Quoted | Link


class Room(NamedTuple):
    rows: int  # of each list
    characters: int  # of each piece of text


def outline(incident: Incident, details: Details, address: str, room: Room) -> list[Block]:
    return [_clipped(block, room.characters) for block in _blocks(incident, details, address, room.rows)]


def _blocks(incident: Incident, details: Details, address: str, rows: int) -> Iterator[Block]:
    yield Heading(f"Incident {incident.pk}: {incident.title}", level=1)
    yield Paragraph(incident.summary)
    yield Bullets(list(_facts(incident)))
    yield Link("Open it in Firstfault", address)
    yield from (Heading("What to do"), Paragraph(incident.action))
    yield from _section("Overridden by a reviewer", Bullets(list(_overrides(details))[:rows]), len(details.overrides))
    yield from (Heading("Impact"), Bullets(list(_impact(incident))))
    if details.attempts:
        header = ("Job", "Name", "Owner", "Outcome", "GPUs", "GPU-hours lost")
        yield from _section("Jobs", Table(header, list(map(_job, details.attempts[:rows]))), incident.attempt_count)
    devices = [(one.node, one.device, one.uuid, one.serial) for one in details.devices]
    yield from _section("Devices", Table(("Node", "Device", "UUID", "Serial"), devices[:rows]), len(devices))
    outages = [(o.node, in_utc(o.start), in_utc(o.end) if o.end else "still out", o.reason) for o in details.outages]
    yield from _section("Outages", Table(("Node", "From", "To", "Reason"), outages[:rows]), len(outages))
    if details.root_lines:
        yield Heading("Root lines")
    for line in details.root_lines[:rows]:
        where = ", ".join(filter(None, [line.node, line.file, f"line {line.line}" if line.line else ""]))
        yield from (Paragraph(f"{line.title} ({where}):"), Quoted(line.text))
    moments = [(in_utc(moment.time), moment.text) for moment in details.timeline]
    yield from _section("Timeline", Table(("Time", "What"), moments[:rows]), len(moments))
    if details.notes:
        yield Heading("Notes" if len(details.notes) <= rows else f"The last {rows} of {len(details.notes):,} notes")
    for note in details.notes[-rows:]:
        yield from (Paragraph(f"By {note.author}, {in_utc(note.time)}:"), Quoted(note.text))


def _section(title: str, body: Bullets | Table, total: int) -> Iterator[Block]:
    if given := len(body.items if isinstance(body, Bullets) else body.rows):
        yield from (Heading(title), body)
        if total > given:
            yield Paragraph(f"And {total - given:,} more.")


def _facts(incident: Incident) -> Iterator[str]:
    sure = f", {incident.confidence} confidence" if incident.confidence else ""
    status = "dismissed" if incident.dismissed else incident.status
    status = "retracted, since nothing is left in it" if incident.retracted else status
    facts = {
        "Cluster": incident.cluster.name,
        "Verdict": f"{incident.sub_domain}, {incident.cause}{sure}",
        "Nodes": incident.node_list,
        "Component": incident.component,
        "Began": in_utc(incident.start),
        "Status": status + (", provisional while its jobs run" if incident.provisional else ""),
        "Assignee": str(incident.assignee or ""),
        "Fix": incident.get_fix_display(),
        "Follow-up (done)" if incident.follow_up_done else "Follow-up": incident.follow_up,
    }
    return (f"{label}: {value}" for label, value in facts.items() if value)


def _overrides(details: Details) -> Iterator[str]:
    for one in details.overrides:
        engine = f"The engine says {one.engine_sub_domain}, {one.engine_cause}."
        yield f"{engine} {one.author} says {one.sub_domain}, {one.cause}" + (f": {one.reason}" if one.reason else ".")


def _impact(incident: Incident) -> Iterator[str]:
    attempts, outages = incident.attempt_count, incident.outage_count
    if attempts:
        about = ", estimated" if incident.loss_estimated else ""
        yield f"{attempts:,} job attempt{'s' * (attempts > 1)}: {incident.job_loss:,.1f} GPU-hours lost{about}"
    if outages:
        so_far = "" if incident.end else " so far"
        yield f"{outages:,} outage{'s' * (outages > 1)}: {incident.capacity_loss:,.1f} GPU-hours of downtime{so_far}"
    if not attempts and not outages:
        yield "No job is known to have failed of it, and no outage is recorded."


def _job(one: TicketAttempt) -> tuple[str, ...]:
    job = one.job + (f", attempt {one.attempt}" if one.attempt > 1 else "")
    owner, gpus = ", ".join(filter(None, [one.user, one.account])), "" if one.gpus is None else f"{one.gpus:,}"
    return job, one.name, owner, one.outcome, gpus, f"{one.gpu_hours_lost:,.1f}"


def in_utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _clipped(block: Block, most: int) -> Block:
    def clip(text: str) -> str:
        text = sanitize(text)  # first, since half a secret would no longer be known for one
        return text if len(text) <= most else text[: most - 1] + "…"

    match block:
        case Heading() | Paragraph() | Quoted():
            return block._replace(text=clip(block.text))
        case Bullets(items):
            return Bullets(list(map(clip, items)))
        case Table(header, rows):
            return Table(header, [list(map(clip, row)) for row in rows])
    return block
