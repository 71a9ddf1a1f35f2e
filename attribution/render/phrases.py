"""The wording that every format of a diagnosis shares."""

from collections.abc import Iterator

from attribution.diagnosis import Citation, Diagnosis
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.words import Role, SubDomain

HEADINGS = {Role.ROOT: "Root", Role.SYMPTOM: "What followed", Role.CONTEXT: "Set aside"}
_LONGEST_LIST = 80


def title(diagnosis: Diagnosis) -> str:
    attempt = f", attempt {diagnosis.attempt}" if diagnosis.attempt > 1 else ""
    verdict = "" if diagnosis.sub_domain is SubDomain.NONE else f": {diagnosis.sub_domain.replace('_', ' ')}"
    return f"Job {diagnosis.job}{attempt} ({diagnosis.outcome}){verdict}"


def facts(diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    if diagnosis.sub_domain is not SubDomain.NONE:
        yield "Cause", f"{diagnosis.cause}, {diagnosis.confidence} confidence"
    place = [diagnosis.component, fold_hosts(diagnosis.nodes), _ranks(fold_numbers(diagnosis.ranks))]
    if any(place):
        yield "Where", ", ".join(filter(None, place))
    if diagnosis.fault_time:
        yield "When", f"{diagnosis.fault_time:%Y-%m-%d %H:%M:%S} UTC"
    if diagnosis.suspect_nodes:
        yield "Suspect", fold_hosts(diagnosis.suspect_nodes)
    if diagnosis.sub_domain is not SubDomain.NONE or diagnosis.suspect_nodes:
        yield "Do", diagnosis.action


def who_said(item: Citation) -> str:
    times = f"{item.count:,} times" if item.count > 1 else ""
    return ", ".join(filter(None, [_shortened(item.nodes), _shortened(_ranks(item.ranks)), times]))


def origin(item: Citation) -> str:
    return f"{item.file}:{item.line}" if item.line else item.file


def _ranks(folded: str) -> str:
    return folded and f"rank{'' if folded.isdigit() else 's'} {folded}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LIST else text[: _LONGEST_LIST - 1] + "…"
