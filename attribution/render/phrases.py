"""The wording that the text and Markdown forms of a diagnosis share."""

from collections.abc import Iterator

from attribution.diagnosis import Citation, DiagnosisResult, EvidenceCoverage, Recovery
from attribution.enums import EvidenceRole, Outcome, SubDomain
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.ranks.picture import Lane, LaneRole, RankPicture
from attribution.titles import (
    CAUSE_TITLES,
    COVERAGE_NAMES,
    confidence_meaning,
    outcome_name,
    role_name,
    source_name,
    sub_domain_name,
    title_from_words,
)

ALTERNATIVES_HEADING = "Possible causes, and how to tell them apart"
RUNNERS_UP_HEADING, GAPS_HEADING = "Other causes considered", "Missing or incomplete evidence"
_MAX_LIST_LENGTH = 80

MAX_LANES_SHOWN, MAX_LATE_RANKS_SHOWN = 12, 5


def title(diagnosis: DiagnosisResult) -> str:
    attempt = f", attempt {diagnosis.attempt}" if diagnosis.attempt > 1 else ""
    verdict = "" if diagnosis.sub_domain is SubDomain.NONE else f": {sub_domain_name(diagnosis.sub_domain).lower()}"
    # Output with no job id is named after its file, such as job.log.
    job = "The job" if diagnosis.job.lower() in ("job", "unknown") else f"Job {diagnosis.job}"
    return f"{job}{attempt} ({outcome_name(diagnosis.outcome).lower()}){verdict}"


def cause_of(diagnosis: DiagnosisResult) -> str:
    """A cause from a site's rules goes by the title of its root."""
    roots = (item.title for item in diagnosis.evidence if item.role is EvidenceRole.ROOT)
    return CAUSE_TITLES.get(diagnosis.cause) or next(roots, title_from_words(diagnosis.cause))


def role_heading(role: EvidenceRole, diagnosis: DiagnosisResult) -> str:
    return {
        EvidenceRole.ROOT: role_name(role, diagnosis.sub_domain),
        EvidenceRole.SYMPTOM: "Symptoms that followed",
        EvidenceRole.CONTEXT: "Set aside as not the cause",
    }[role]


def describe_gap(gap: EvidenceCoverage) -> str:
    return f"{source_name(gap.source)} ({COVERAGE_NAMES[gap.status].lower()}): {gap.detail}"


def facts(diagnosis: DiagnosisResult) -> Iterator[tuple[str, str]]:
    if diagnosis.sub_domain is not SubDomain.NONE:
        yield "Cause", cause_of(diagnosis)
        yield "Confidence", f"{diagnosis.confidence.capitalize()}: {confidence_meaning(diagnosis.confidence)}."
    place = [diagnosis.component, fold_hosts(diagnosis.nodes), _ranks(fold_numbers(diagnosis.ranks))]
    if any(place):
        yield "Where", ", ".join(filter(None, place))
    if diagnosis.fault_time:
        yield "When", f"{diagnosis.fault_time:%Y-%m-%d %H:%M:%S} UTC"
    if diagnosis.suspect_nodes:
        yield f"Suspect node{'s' * (len(diagnosis.suspect_nodes) > 1)}", fold_hosts(diagnosis.suspect_nodes)
    if diagnosis.sub_domain is not SubDomain.NONE or diagnosis.suspect_nodes:
        yield "What to do", diagnosis.action
    yield from recovery_facts(diagnosis)


def recovery_facts(diagnosis: DiagnosisResult) -> Iterator[tuple[str, str]]:
    recovery = diagnosis.recovery
    if recovery == Recovery() and not diagnosis.candidates:
        return
    if diagnosis.sub_domain is not SubDomain.NONE:
        without = f" Exclude {fold_hosts(recovery.exclude)}." if recovery.exclude else ""
        yield "Resubmit", _whether_to_retry(diagnosis) + without
    if point := recovery.resume_from:
        of_step = "" if point.step is None else f" of step {point.step:,}"
        yield "Resume from", f"The checkpoint{of_step}" + (f" at {point.path}" if point.path else "")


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
    return f"What each rank was doing (from {' and '.join(picture.sources)} data of {count} ranks)"


def rank_lines(picture: RankPicture) -> list[str]:
    """The chain of waits, starting from the culprits, and then the ranks that are late."""
    lines = list(_wait_lines(picture))
    if len(lines) > MAX_LANES_SHOWN:
        lines[MAX_LANES_SHOWN:] = [f"and {len(lines) - MAX_LANES_SHOWN} more (see --format json)"]
    if picture.slowdown:
        late = sorted((bar for bar in picture.lateness if bar.seconds >= 0.001), key=lambda bar: -bar.seconds)
        figures = [f"rank {bar.rank}, {bar.seconds * 1000:,.0f} ms" for bar in late[:MAX_LATE_RANKS_SHOWN]]
        lines += [f"Typical delay in reaching a collective: {'; '.join(figures)}"] if figures else []
    return lines or [picture.summary]


def _whether_to_retry(diagnosis: DiagnosisResult) -> str:
    if diagnosis.cause == "time_limit" and diagnosis.recovery.retry is not False:
        if diagnosis.recovery.resume_from:
            return "Yes, to continue from its checkpoint."
        return "With a longer time limit, unless it can resume: the evidence shows no checkpoint."
    if diagnosis.recovery.retry is None:
        return "The evidence does not show whether resubmitting would help."
    if diagnosis.recovery.retry:
        return "Yes, the job should work if it is resubmitted unchanged."
    if diagnosis.outcome is Outcome.CANCELLED and diagnosis.sub_domain is SubDomain.SCHEDULER:
        return "No, the job was cancelled on purpose."
    return "Only after the problem has been fixed."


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
        mark = " (holding up the others)" if part is LaneRole.CULPRIT else ""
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
