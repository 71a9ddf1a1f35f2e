"""Decodes the details of kernel messages: Xids, NVLink errors and the stacks of blocked tasks.

NVLink errors are Xid 74 up to Hopper, and Xids 144 to 150 from Blackwell on. Their meanings are those of NVIDIA's Xid
catalog.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from msgspec import structs

from attribution.events import SAME_TIME_SECONDS, Event, min_gap
from attribution.rule_schema import Trait
from attribution.ruleset import RuleSet

_PREVIOUS = re.compile(r"caused by previous Xid (\d+)")
_NEW_STATE = re.compile(r"to 0x\w+ \(([\w ]+)\)")


class LinkErrorKind(Enum):
    """Each value is the id of a [[variant]] in the rules."""

    SIGNAL_INTEGRITY = "link-signal-integrity"
    FATAL = "link-fatal"
    COMMANDED = "link-commanded"  # software or an operator took the link down
    PEER = "link-peer"  # the trouble is at the link's other end
    CONTAINED = "link-contained"  # not fatal to the GPU, though it can be to the job
    HARMLESS = "link-harmless"


class LinkError(NamedTuple):
    kind: LinkErrorKind
    link: str  # empty when the error belongs to no single link
    reason: str


_NVLINK5 = re.compile(
    r"(?P<unit>[A-Z][A-Z_\d]+) +(?P<severity>Fatal|Nonfatal) +XC ?\d +i ?\d +Link +(?P<link>-?\d+) +"
    r"[(\[]0x(?P<info>[0-9a-fA-F]+),? +0x(?P<status>[0-9a-fA-F]+)"
)
_NVLINK4 = re.compile(r"link (?P<link>\d+) ?\((?P<words>0x[0-9a-fA-F]+(?:, ?0x[0-9a-fA-F]+)*)")

# Bits 25 to 20 of the first word. They lie there in the layouts both before and after driver 575.
_LINK_DOWN_REASONS = {
    0: (LinkErrorKind.PEER, "a fault elsewhere in the fabric"),
    2: (LinkErrorKind.SIGNAL_INTEGRITY, "a high bit error rate"),
    3: (LinkErrorKind.FATAL, "loss of block lock"),
    4: (LinkErrorKind.SIGNAL_INTEGRITY, "loss of alignment"),
    5: (LinkErrorKind.FATAL, "loss of FEC synchronisation"),
    6: (LinkErrorKind.FATAL, "loss of PLL lock"),
    7: (LinkErrorKind.FATAL, "a FIFO overflow"),
    10: (LinkErrorKind.SIGNAL_INTEGRITY, "a retransmission timeout"),
    11: (LinkErrorKind.FATAL, "heartbeat errors"),
    15: (LinkErrorKind.COMMANDED, "an out-of-band command"),
    16: (LinkErrorKind.COMMANDED, "an out-of-band command, while its error rate was high"),
    17: (LinkErrorKind.COMMANDED, "an in-band command"),
    18: (LinkErrorKind.COMMANDED, "an in-band command, while its error rate was high"),
    20: (LinkErrorKind.FATAL, "a fault reported by its peer"),
    21: (LinkErrorKind.PEER, "its peer starting to retrain"),
    22: (LinkErrorKind.COMMANDED, "a management command"),
    23: (LinkErrorKind.FATAL, "an unplugged cable"),
    24: (LinkErrorKind.FATAL, "a cable that cannot be accessed"),
    25: (LinkErrorKind.FATAL, "a thermal shutdown"),
    26: (LinkErrorKind.FATAL, "a current fault"),
    27: (LinkErrorKind.FATAL, "the power budget"),
    32: (LinkErrorKind.PEER, "its peer going to sleep"),
    33: (LinkErrorKind.PEER, "its peer being disabled"),
    34: (LinkErrorKind.PEER, "its peer being disabled and locked"),
    35: (LinkErrorKind.PEER, "its peer overheating"),
    36: (LinkErrorKind.PEER, "its peer being forced down"),
    37: (LinkErrorKind.PEER, "its peer being reset"),
    38: (LinkErrorKind.COMMANDED, "a reset"),
    40: (LinkErrorKind.COMMANDED, "a hardware event forced from the host"),
    42: (LinkErrorKind.SIGNAL_INTEGRITY, "a failure to leave low power, which some B200 firmware also causes"),
    43: (LinkErrorKind.SIGNAL_INTEGRITY, "too many error recoveries"),
    48: (LinkErrorKind.COMMANDED, "the fabric's administrator"),
}
# Non-fatal errors after which the driver may still tear down the GPU's processes, by their status bits.
_CONTAINED = {"RLW_REMAP": 0x3F, "RLW_SRC_TRACK": 0x0C}

_SIGNAL_BITS = 1 << 21 | 1 << 22
_IGNORED_BITS = 1 << 0 | 1 << 23 | 1 << 30
_SECONDARY_BITS = 1 << 1 | 1 << 20
_SEATING_BITS = sum(1 << bit for bit in (8, 9, 12, 16, 17, 24, 28))


def decode_nvlink5(text: str) -> LinkError | None:
    if not (found := _NVLINK5.search(text)):
        return None
    unit, link = found["unit"], "" if int(found["link"]) < 0 else str(int(found["link"]))
    if found["severity"] == "Nonfatal":
        if int(found["status"], 16) & _CONTAINED.get(unit, 0):
            return LinkError(LinkErrorKind.CONTAINED, link, f"a request that was lost or refused in unit {unit}")
        reason = "a rising bit error rate" if unit == "NETIR_BER_EVENT" else f"a corrected error in unit {unit}"
        return LinkError(LinkErrorKind.HARMLESS, link, reason)
    if unit in ("NETIR_LINK_EVT", "NETIR_LINK_DOWN", "NETIR", "NETIR_INT"):
        code = int(found["info"], 16) >> 20 & 0x3F
        kind, reason = _LINK_DOWN_REASONS.get(code, (LinkErrorKind.FATAL, f"link-down reason {code}"))
        return LinkError(kind, link, reason)
    return LinkError(LinkErrorKind.FATAL, link, f"a fatal error in unit {unit}")


def decode_nvlink4(text: str) -> LinkError | None:
    if not (found := _NVLINK4.search(text)):
        return None
    first, *others = (int(word, 16) for word in found["words"].split(","))
    if first & _SIGNAL_BITS:
        return LinkError(LinkErrorKind.SIGNAL_INTEGRITY, found["link"], "a marginal channel")
    if first & _SEATING_BITS:
        return LinkError(LinkErrorKind.FATAL, found["link"], "an error that points at the link's seating")
    if first & _SECONDARY_BITS and not first & ~(_SECONDARY_BITS | _IGNORED_BITS) and not any(others):
        return LinkError(LinkErrorKind.PEER, found["link"], "a fault elsewhere in the fabric")
    return LinkError(LinkErrorKind.FATAL, found["link"], "")


_LINK_DECODERS = {"nvlink4": decode_nvlink4, "nvlink5": decode_nvlink5}


def decode_xids(events: Sequence[Event], rules: RuleSet) -> list[Event]:
    """Read the rest of each Xid line, which can change what its number means."""
    logged = defaultdict(set)
    for event in (event for event in events if event.has(Trait.XID)):
        logged[event.node].add(event.symptom.id)
    return [_decode_xid(event, logged, rules) if event.has(Trait.XID) else event for event in events]


def _decode_xid(event: Event, logged: Mapping[str | None, set[str]], rules: RuleSet) -> Event:
    symptom, text = event.symptom, event.match.text
    if symptom.decoder in _LINK_DECODERS and (error := _LINK_DECODERS[symptom.decoder](text)):
        return _as_link_error(event, error, rules)
    if symptom.decoder == "recovery" and (state := _NEW_STATE.search(text)):
        # This Xid only follows another. If the other's line is lost, the GPU is still known to be unusable.
        if state[1] != "None" and logged[event.node] == {symptom.id}:
            symptom = rules.variants["recovery-alone"].applied_to(symptom)
        return structs.replace(event, symptom=structs.replace(symptom, title=f"{symptom.title} ({state[1]})"))
    # The clean-up names its cause, whose own line may have been lost.
    previous, family = _PREVIOUS.search(text), symptom.id.rpartition(".")[0]
    if previous and (cause := rules.symptom(f"{family}.{previous[1]}")) and cause.id not in logged[event.node]:
        return structs.replace(event, symptom=cause)
    return event


def _as_link_error(event: Event, error: LinkError, rules: RuleSet) -> Event:
    title = f"{event.symptom.title.partition(':')[0]}: NVLink {error.link}".rstrip()
    title = f"{title} reported {error.reason}" if error.reason else event.symptom.title
    symptom = structs.replace(rules.variants[error.kind.value].applied_to(event.symptom), title=title)
    return structs.replace(event, symptom=symptom, details=event.details | {"link": error.link, "reason": error.reason})


def decode_stacks(events: Sequence[Event], rules: RuleSet) -> list[Event]:
    """Read what each blocked task waited for. A frame belongs to the last report above it, and is then dropped."""
    frame = rules.findings["file_system_frame"].id
    if not any(event.symptom.id == frame for event in events):
        return list(events)
    modules: dict[Event, str] = {}
    reports: dict[tuple[str, str | None], Event] = {}
    for event in sorted((event for event in events if event.on_node), key=lambda event: event.line):
        log = event.file, event.node
        if event.symptom.id != frame:
            reports[log] = event
            continue
        report = reports.get(log)
        if report and report.symptom.decoder == "stack" and min_gap(report, event) <= SAME_TIME_SECONDS:
            modules.setdefault(report, event.details.get("module", ""))

    def decode(event: Event) -> Event:
        details = event.details | {"module": modules[event]}
        return structs.replace(event, symptom=rules.findings["blocked_in_file_system"], details=details)

    return [decode(event) if event in modules else event for event in events if event.symptom.id != frame]
