"""The wording that the text and Markdown forms of a diagnosis share."""

from collections.abc import Iterator

from attribution.diagnosis import Citation, DiagnosisResult, Recovery
from attribution.enums import EvidenceRole, Outcome, SubDomain
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.ranks.picture import Lane, LaneRole, RankPicture

HEADINGS = {EvidenceRole.ROOT: "Root", EvidenceRole.SYMPTOM: "What followed", EvidenceRole.CONTEXT: "Set aside"}
_MAX_LIST_LENGTH = 80

MAX_LANES_SHOWN, MAX_LATE_RANKS_SHOWN = 12, 5


def title(diagnosis: DiagnosisResult) -> str:
    attempt = f", attempt {diagnosis.attempt}" if diagnosis.attempt > 1 else ""
    verdict = "" if diagnosis.sub_domain is SubDomain.NONE else f": {diagnosis.sub_domain.replace('_', ' ')}"
    return f"Job {diagnosis.job}{attempt} ({diagnosis.outcome}){verdict}"


def facts(diagnosis: DiagnosisResult) -> Iterator[tuple[str, str]]:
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
    yield from recovery_facts(diagnosis)


def recovery_facts(diagnosis: DiagnosisResult) -> Iterator[tuple[str, str]]:
    recovery = diagnosis.recovery
    if recovery == Recovery() and not diagnosis.candidates:
        return
    if diagnosis.sub_domain is not SubDomain.NONE:
        without = f" Leave out {fold_hosts(recovery.exclude)}." if recovery.exclude else ""
        yield "Retry", _whether_to_retry(diagnosis) + without
    if point := recovery.resume_from:
        of_step = "" if point.step is None else f" of step {point.step}"
        yield "Resume", f"From the checkpoint{of_step}" + (f" at {point.path}" if point.path else "")


def runners_up(diagnosis: DiagnosisResult) -> list[str]:
    cited = ((candidate, diagnosis.evidence[candidate.evidence]) for candidate in diagnosis.candidates)
    return [
        f"{candidate.title} ({origin(item)}). {candidate.reason}"
        for candidate, item in cited
        if item.role is not EvidenceRole.ROOT
    ]


def describe_sources(item: Citation) -> str:
    times = f"{item.count:,} times" if item.count > 1 else ""
    return ", ".join(filter(None, [_shortened(item.nodes), _shortened(_ranks(item.ranks)), times]))


def origin(item: Citation) -> str:
    return f"{item.file}:{item.line}" if item.line else item.file


def rank_heading(picture: RankPicture) -> str:
    count = f"{picture.world:,}" if picture.heard >= picture.world else f"{picture.heard:,} of {picture.world:,}"
    return f"Ranks compared ({count}, from {' and '.join(picture.sources)})"


def rank_lines(picture: RankPicture) -> list[str]:
    """The chain of waits, starting from the culprits, and then the ranks that are late."""
    lines = list(_wait_lines(picture))
    if len(lines) > MAX_LANES_SHOWN:
        lines[MAX_LANES_SHOWN:] = [f"and {len(lines) - MAX_LANES_SHOWN} more, in --format json"]
    if picture.slowdown:
        late = sorted((bar for bar in picture.lateness if bar.seconds >= 0.001), key=lambda bar: -bar.seconds)
        figures = [f"rank {bar.rank} by {bar.seconds * 1000:,.0f} ms" for bar in late[:MAX_LATE_RANKS_SHOWN]]
        lines += [f"Typically late: {', '.join(figures)}"] if figures else []
    return lines or [picture.summary]


def _whether_to_retry(diagnosis: DiagnosisResult) -> str:
    if diagnosis.recovery.retry is None:
        return "The evidence cannot say whether running it again would help."
    if diagnosis.recovery.retry:
        return "Yes, running it again unchanged should help."
    if diagnosis.outcome is Outcome.CANCELLED and diagnosis.sub_domain is SubDomain.SCHEDULER:
        return "No, it was stopped on purpose."
    return "No, something has to change first."


def _ranks(folded: str) -> str:
    return folded and f"rank{'' if folded.isdigit() else 's'} {folded}"


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LIST_LENGTH else text[: _MAX_LIST_LENGTH - 1] + "…"


def _wait_lines(picture: RankPicture) -> Iterator[str]:
    similar: dict[tuple[str, tuple[int, ...], LaneRole], list[Lane]] = {}
    for lane in picture.lanes:
        similar.setdefault((lane.text, lane.waits_for, lane.part), []).append(lane)
    for (text, waits_for, part), lanes in similar.items():
        awaited = [picture.lanes[index] for index in waits_for]
        mark = " (culprit)" if part is LaneRole.CULPRIT else ""
        who = _describe_lanes(lanes)
        yield f"{who[0].upper()}{who[1:]}{mark}: {text}" + (f", for {_describe_lanes(awaited)}" if awaited else "")


def _describe_lanes(lanes: list[Lane]) -> str:
    count, ranks = sum(lane.count for lane in lanes), ",".join(lane.ranks for lane in lanes if lane.ranks)
    if not ranks:
        return f"{count:,} process{'es' * (count > 1)}"
    if len(ranks) > 40:
        return f"{count:,} ranks"
    if count == len(lanes) and all(lane.ranks for lane in lanes):
        ranks = fold_numbers(int(lane.ranks) for lane in lanes)
    node = f" on {lanes[0].nodes}" if len({lane.nodes for lane in lanes}) == 1 and lanes[0].nodes else ""
    return f"rank{'s' * (count > 1)} {ranks}{node}"
