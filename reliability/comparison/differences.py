"""What differs between an attempt and its last good attempt: nodes, step time, settings and kinds of line."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import pairwise
from statistics import median

import msgspec
from django.db.models import QuerySet
from msgspec import Struct

from attribution.enums import EvidenceRole, Outcome
from attribution.hostlist import fold_hosts
from attribution.log_settings import MAX_VALUES, SettingKind
from attribution.log_templates import LineKinds, without_times
from attribution.masking import mask_secrets, sanitize
from ingest.diagnoses.good_attempts import last_good_attempt, origin_of, with_output
from ingest.models import Attempt, Stream
from reliability.comparison.excerpts import Excerpt, LogLine, OutputRead, TemplateUse, read_excerpt
from reliability.models import TrainingAttempt
from reliability.runs.attempts import AttemptProgress
from reliability.verdicts import NOT_A_FAULT

MAX_SETTINGS = 200
MAX_NEW_LINES = 50
MAX_TEXT_LENGTH = 500
MAX_RUN_ATTEMPTS = 500

# The frames of a stack trace would bury its error, and a line without words tells nothing.
_NO_MESSAGE = re.compile(r'File "|frame #|Traceback \(most|(?:<\w+>|[\W\d_])*$')
_INDENTED = re.compile(r"(?:^|[\]:])    ")


class ComparedAttempt(Struct, frozen=True):
    id: int
    job: str
    attempt: int
    name: str
    outcome: Outcome
    end: datetime | None


class NodeChanges(Struct, frozen=True):
    """`added` and `removed` are host lists, such as "gpu-[01-04]"."""

    count: int
    count_before: int
    added: str
    removed: str


class StepTimes(Struct, frozen=True):
    """The median seconds of a training step in each attempt, or null where its steps have no times."""

    seconds: float | None
    seconds_before: float | None


class PrintedValue(Struct, frozen=True):
    value: str
    at: LogLine


class SettingChange(Struct, frozen=True):
    """A list is empty where that attempt did not print the setting, and longer where its processes disagree."""

    kind: SettingKind
    name: str
    now: list[PrintedValue]
    before: list[PrintedValue]


class NewKindOfLine(Struct, frozen=True):
    """`text` is the first such line, and `count` counts those that were read."""

    template: str
    text: str
    at: LogLine
    count: int


class OutputChanges(Struct, frozen=True):
    """`settings` has versions first, and what only the good attempt printed last. The counts include the unlisted."""

    settings: list[SettingChange]
    changed_setting_count: int
    same_setting_count: int
    new_lines: list[NewKindOfLine]
    new_line_count: int


class AttemptComparison(Struct, frozen=True):
    """Without a good attempt, all is null. `nodes` needs both attempts' nodes, and `output` the output of both."""

    good_attempt: ComparedAttempt | None = None
    nodes: NodeChanges | None = None
    step_time: StepTimes | None = None
    output: OutputChanges | None = None
    read: OutputRead | None = None
    read_before: OutputRead | None = None


def compare_with_last_good(attempt: Attempt, attempts: QuerySet[Attempt], logs: QuerySet[Stream]) -> AttemptComparison:
    """`attempts` and `logs` are those that the reader may see."""
    if (good := _good_attempt(attempt, attempts)) is None:
        return AttemptComparison()
    (now, read), (before, read_before) = _excerpt(attempt, logs), _excerpt(good, logs)
    return AttemptComparison(
        ComparedAttempt(good.pk, sanitize(good.job), good.number, sanitize(good.name), Outcome(good.outcome), good.end),
        _node_changes(set(attempt.record.nodes), set(good.record.nodes)),
        StepTimes(_step_seconds(attempt), _step_seconds(good)),
        _output_changes(now, before, _job_ids(attempt, good)) if read.lines_read and read_before.lines_read else None,
        read,
        read_before,
    )


def _good_attempt(attempt: Attempt, attempts: QuerySet[Attempt]) -> Attempt | None:
    """An attempt with output shows far more, so it is preferred. One that a reviewer calls a failure is not good."""
    if (origin := origin_of(attempt)) is None:
        return None
    run = TrainingAttempt.objects.filter(run_id__in=TrainingAttempt.objects.filter(pk=attempt.pk).values("run_id"))
    earlier = run.filter(start__lt=origin.began.timestamp()).order_by("-start")
    same_run = list(earlier.values_list("pk", flat=True)[:MAX_RUN_ATTEMPTS])
    sound = attempts.filter(verdict__sub_domain__in=NOT_A_FAULT)
    return last_good_attempt(origin, with_output(sound), same_run) or last_good_attempt(origin, sound, same_run)


def _excerpt(attempt: Attempt, logs: QuerySet[Stream]) -> tuple[Excerpt, OutputRead]:
    """The lines that its diagnosis cites are added, since the rules have read the whole of every file."""
    outputs = list(attempt.outputs.filter(stream__in=logs).select_related("stream").order_by("stream__path"))
    own = {output.stream_id for output in outputs if not output.stream.pruned_at}
    files = attempt.diagnosis.streams_by_file() if attempt.diagnosis else {}
    trail = attempt.diagnosis.answer.evidence if attempt.diagnosis else ()
    cited = [
        (item, LogLine(files[item.file], item.line)) for item in trail if item.line and files.get(item.file) in own
    ]
    root_log = next((place.log for item, place in cited if item.role is EvidenceRole.ROOT), None)
    excerpt, read = read_excerpt(outputs[:1] + sorted(outputs[1:], key=lambda output: output.stream_id != root_log))
    for item, place in cited:
        if not excerpt.has_read(place):
            excerpt.add_line(place, item.text)
    return excerpt, read


def _node_changes(now: set[str], before: set[str]) -> NodeChanges | None:
    if not (now and before):
        return None
    return NodeChanges(len(now), len(before), sanitize(fold_hosts(now - before)), sanitize(fold_hosts(before - now)))


def _step_seconds(attempt: Attempt) -> float | None:
    packed = TrainingAttempt.objects.filter(pk=attempt.pk).values_list("packed_progress", flat=True).first()
    segments = msgspec.msgpack.decode(packed, type=AttemptProgress).segments if packed else []
    strides = (stride for segment in segments for stride in pairwise(segment.points))
    seconds = [(end - start) / (last - first) for (first, start), (last, end) in strides if last > first]
    return (round(median(seconds), 4) or None) if seconds else None


def _job_ids(*attempts: Attempt) -> re.Pattern[str]:
    """A short id could as well be a number that is meant."""
    ids = {one for attempt in attempts for one in (attempt.job, attempt.record.raw_id) if len(one) > 2}
    return re.compile(rf"(?<=[A-Za-z_/.-])(?<!\d\.)(?:{'|'.join(map(re.escape, sorted(ids))) or '(?!)'})(?!\d)")


def _output_changes(now: Excerpt, before: Excerpt, job_ids: re.Pattern[str]) -> OutputChanges:
    changes, same = [], 0
    for kind, name in now.settings | before.settings:
        ours, theirs = now.settings.get((kind, name), {}), before.settings.get((kind, name), {})
        if max(len(ours), len(theirs)) > MAX_VALUES:
            continue
        if _comparable(ours, job_ids) == _comparable(theirs, job_ids):
            same += 1
        else:
            changes.append(SettingChange(kind, name, _values(ours), _values(theirs)))
    changes.sort(key=lambda one: (not one.now, not one.before, one.kind is not SettingKind.VERSION, one.name.lower()))
    new = list(_new_kinds(now, before))
    # A failure shows at the end of a log, and what led to it often at the start.
    listed = new if len(new) <= MAX_NEW_LINES else new[: MAX_NEW_LINES // 2] + new[-MAX_NEW_LINES // 2 :]
    return OutputChanges(changes[:MAX_SETTINGS], len(changes), same, listed, len(new))


def _comparable(values: Mapping[str, LogLine], job_ids: re.Pattern[str]) -> set[str]:
    """A folder that is named after the job or its start is not a change."""
    return {job_ids.sub("", without_times(value)) for value in values}


def _values(values: Mapping[str, LogLine]) -> list[PrintedValue]:
    return [PrintedValue(*pair) for pair in values.items()]


def _new_kinds(now: Excerpt, before: Excerpt) -> Iterator[NewKindOfLine]:
    known = LineKinds(before.templates)
    new = {
        template: use
        for template, use in now.templates.items()
        if not (
            _NO_MESSAGE.match(template)
            or (use.first in now.under_frames and _INDENTED.search(use.text))
            or known.kind_of(template)
        )
    }
    kinds, uses = LineKinds(new), dict[str, list[TemplateUse]]()
    for template, use in sorted(new.items(), key=lambda pair: (pair[1].first.log, pair[1].first.line)):
        uses.setdefault(kinds.kind_of(template) or template, []).append(use)
    for kind, alike in uses.items():
        text = mask_secrets(alike[0].text).strip()[:MAX_TEXT_LENGTH]
        yield NewKindOfLine(kind, text, alike[0].first, sum(use.count for use in alike))
