"""What an incident is said to be, in the words of the member that knows best."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from attribution.diagnosis import DiagnosisResult as Answer
from attribution.enums import INFRASTRUCTURE, Confidence, EvidenceRole, SubDomain
from attribution.masking import sanitize
from reliability.models import NodeFault, Outage

LONGEST_PLACE = 60
LONGEST_REASON = 120
UNNAMED = "other"
_ACTIONS = {
    SubDomain.APPLICATION.value: "Tell the job's owner.",
    SubDomain.AMBIGUOUS.value: "Check each of the causes that fit.",
    SubDomain.UNATTRIBUTED.value: "Collect more evidence if it happens again.",
}


class Lead(NamedTuple):
    """Of an incident's verdicts, the one that shows it best."""

    pk: int
    sub_domain: str
    cause: str
    overridden: bool
    author: str | None  # with `reason`, the standing override's
    reason: str | None
    body: Any  # its diagnosis's


class Headline(NamedTuple):
    sub_domain: str
    cause: str
    confidence: str
    title: str
    summary: str
    action: str


def headline_of(lead: Lead | None, faults: Sequence[NodeFault], outages: Sequence[Outage], place: str) -> Headline:
    on = f" on {place if len(place) <= LONGEST_PLACE else place[: LONGEST_PLACE - 1] + '…'}" if place else ""
    said = [(lead.overridden, _of_lead(lead, on))] if lead else []
    said += [(False, _of_fault(fault, on)) for fault in faults[:1]]
    said += [(bool(outage.override and outage.override.sub_domain), _of_outage(outage, on)) for outage in outages]
    return min(said, key=lambda one: (one[1].sub_domain not in INFRASTRUCTURE, not one[0]))[1]


def cause_in_words(sub_domain: str, cause: str) -> str:
    if sub_domain == SubDomain.UNATTRIBUTED:
        return "Unexplained hang" if cause == "hang" else "Unexplained failure"
    words = sanitize(f"{sub_domain} fault" if cause in ("", UNNAMED) else cause).replace("_", " ")
    return words[:1].upper() + words[1:]


def _of_lead(lead: Lead, on: str) -> Headline:
    if lead.overridden and lead.author is not None:
        return _of_person(lead.sub_domain, lead.cause, lead.author, lead.reason or "", on)
    answer = msgspec.convert(lead.body, Answer)
    roots = [item.title for item in answer.evidence if item.role is EvidenceRole.ROOT]
    title = roots[0] if roots and answer.cause != "several_causes" else cause_in_words(lead.sub_domain, lead.cause)
    return Headline(lead.sub_domain, lead.cause, answer.confidence, title + on, answer.summary, answer.action)


def _of_person(sub_domain: str, cause: str, author: str, reason: str, on: str) -> Headline:
    title = cause_in_words(sub_domain, cause) + on
    action = _ACTIONS.get(sub_domain, f"Have the fault{on} mended, and record the fix.")
    summary = f"{title}, says {author}" + (f": {sanitize(reason)}" if reason else ".")
    return Headline(sub_domain, cause, Confidence.HIGH, title, summary, action)


def _of_fault(fault: NodeFault, on: str) -> Headline:
    summary = f"{fault.title}{on}. No job is known to have failed of it."
    action = "Check what these nodes share before draining any of them." if fault.excused else fault.action
    return Headline(fault.sub_domain, fault.cause, fault.confidence, fault.title + on, summary, action)


def _of_outage(outage: Outage, on: str) -> Headline:
    if (override := outage.override) and override.sub_domain:
        return _of_person(override.sub_domain, override.cause or UNNAMED, override.author, override.reason, on)
    reason = sanitize(outage.reason).strip()
    short = reason if len(reason) <= LONGEST_REASON else reason[: LONGEST_REASON - 1] + "…"
    summary = f"{outage.node.name} {'was' if outage.end else 'is'} out of service" + (f": {reason}" if reason else ".")
    action = "Record the fix." if outage.end else f"Repair {outage.node.name}, and record the fix."
    title = f"Outage{on}" + (f": {short}" if short else "")
    return Headline(outage.sub_domain, outage.cause or "unknown", "", title, summary, action)
