"""Reading the rest of an Xid line, which can change what its number means."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from attribution.events import Event
from attribution.filter.decoders.nvlink import LinkError, Verdict, decode_nvlink4, decode_nvlink5
from attribution.ruleset import RuleSet
from attribution.symptoms import Kind
from attribution.words import Confidence, SubDomain

_NVLINK5 = {f"xid.{code}" for code in range(144, 151)}
_PREVIOUS = re.compile(r"caused by previous Xid (\d+)")
_NEW_STATE = re.compile(r"to 0x\w+ \(([\w ]+)\)")

_LINK = "NVLink[[ {link}]] of GPU[[ {device}]] on {node}"
_FABRIC_FAULTS = ("xid.*", "sxid.fatal", "gpu.*", "pcie.fatal", "host.*", "node.*")
_MEANINGS: dict[Verdict, dict[str, Any]] = {
    Verdict.SIGNAL_INTEGRITY: {
        "cause": "nvlink_signal_integrity",
        "summary": _LINK + " lost signal integrity ({reason})",
        "action": "Drain {node} and check the link's seating and cables. The job can be resubmitted unchanged.",
    },
    Verdict.FATAL: {"summary": _LINK + " failed[[ with {reason}]]"},
    Verdict.COMMANDED: {
        "sub_domain": SubDomain.SYSTEM_SOFTWARE,
        "confidence": Confidence.MEDIUM,
        "summary": _LINK + " was taken down by {reason}",
        "action": "Find out who reconfigured the fabric, then reset GPU {device} on {node}.",
    },
    Verdict.PEER: {
        "confidence": Confidence.MEDIUM,
        "summary": _LINK + " went down because of {reason}",
        "action": "Look at the NVLink switch or GPU at the link's other end, then reset GPU {device} on {node}.",
        "explained_by": _FABRIC_FAULTS,
    },
    Verdict.CONTAINED: {
        "confidence": Confidence.LOW,
        "summary": _LINK + " reported {reason}",
        "survivable": True,
        "suspects_node": False,
        "explained_by": _FABRIC_FAULTS,
    },
    Verdict.HARMLESS: {"kind": Kind.NOTICE, "suspects_node": False},
}
# Xid 154 only follows another. Where that one's line is lost, the GPU is still known to be unusable.
_ONLY_THE_RECOVERY: dict[str, Any] = {
    "kind": Kind.FAULT,
    "sub_domain": SubDomain.SYSTEM_SOFTWARE,
    "cause": "gpu_needs_recovery",
    "confidence": Confidence.LOW,
    "summary": "The driver asked for the recovery of GPU[[ {device}]] on {node}, after a fault whose line is missing",
    "survivable": True,
    "suspects_node": True,
    "reaches_peers": True,
    "explains": ("cuda.*",),
    "explained_by": _FABRIC_FAULTS,
}


def decode_xids(events: Sequence[Event], rules: RuleSet) -> list[Event]:
    logged = defaultdict(set)
    for event in (event for event in events if event.symptom.id.startswith("xid.")):
        logged[event.node].add(event.symptom.id)
    return [_decode(event, logged, rules) if event.symptom.id.startswith("xid.") else event for event in events]


def _decode(event: Event, logged: Mapping[str | None, set[str]], rules: RuleSet) -> Event:
    symptom, text = event.symptom, event.sighting.text
    if symptom.id in _NVLINK5 and (error := decode_nvlink5(text)):
        return _as_link_error(event, error)
    if symptom.id == "xid.74" and (error := decode_nvlink4(text)):
        return _as_link_error(event, error)
    if symptom.id == "xid.154" and (state := _NEW_STATE.search(text)):
        alone = state[1] != "None" and logged[event.node] == {symptom.id}
        changes = {"title": f"{symptom.title} ({state[1]})", **(_ONLY_THE_RECOVERY if alone else {})}
        return structs.replace(event, symptom=structs.replace(symptom, **changes))
    # The clean-up names its cause, whose own line may have been lost.
    previous = _PREVIOUS.search(text)
    if previous and (cause := rules.symptom(f"xid.{previous[1]}")) and cause.id not in logged[event.node]:
        return structs.replace(event, symptom=cause)
    return event


def _as_link_error(event: Event, error: LinkError) -> Event:
    title = f"{event.symptom.title.partition(':')[0]}: NVLink {error.link}".rstrip()
    title = f"{title}, {error.reason}" if error.reason else event.symptom.title
    symptom = structs.replace(event.symptom, title=title, **_MEANINGS[error.verdict])
    return structs.replace(event, symptom=symptom, details=event.details | {"link": error.link, "reason": error.reason})
