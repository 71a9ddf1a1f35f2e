"""The error lines that the rules explain poorly or not at all, which show where the next rule is needed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, Max, QuerySet

from attribution.enums import EvidenceRole, SubDomain
from attribution.log_templates import template_of
from attribution.rule_schema import Trait
from ingest.database_text import storable
from ingest.locks import lock_jobs
from ingest.models import Attempt, Diagnosis, OutputRange
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.rules import rules_for_tasks
from reliability.models import UnexplainedLine
from reliability.search.lists import UnexplainedLineSearch
from reliability.search.terms import unquoted

UNDECIDED_SUB_DOMAINS = (SubDomain.UNATTRIBUTED, SubDomain.AMBIGUOUS)
MAX_SHAPES_PER_ATTEMPT = 5
MAX_LINE_LENGTH = 1000
MAX_COUNTED_LINES = 10_000
MAX_LISTED_ERRORS = 100


@dataclass(frozen=True)
class UnexplainedError:
    shape: str
    attempts: int
    users: int
    last_seen: datetime
    example: UnexplainedLine


def shape_of(text: str) -> str:
    """One rule usually covers an error whatever it quotes, so the list counts such lines together."""
    return template_of(text, keep_quotations=False)


def commonest_errors(lines: QuerySet[UnexplainedLine], cluster: str = "", search: str = "") -> list[UnexplainedError]:
    """Counts only the newest lines, so that the cost does not grow with history."""
    if cluster:
        lines = lines.filter(cluster__name=cluster)
    if search:
        # A pasted line has a rank, a time and numbers of its own, so it is known by its shape.
        alike = lines.filter(shape=shape_of(unquoted(search)))
        lines = alike if alike.exists() else UnexplainedLineSearch(limited=True).find(lines, search).rows
    newest = UnexplainedLine.objects.filter(pk__in=lines.order_by("-pk").values("pk")[:MAX_COUNTED_LINES])
    counts = newest.values("shape").annotate(
        attempts=Count("pk"), users=Count("attempt__user", distinct=True), last=Max("attempt__when"), example=Max("pk")
    )
    top = list(counts.order_by("-attempts", "-last", "shape")[:MAX_LISTED_ERRORS])
    examples = lines.select_related("attempt", "cluster", "stream").in_bulk([row["example"] for row in top])
    return [
        UnexplainedError(row["shape"], row["attempts"], row["users"], row["last"], examples[row["example"]])
        for row in top
        if row["example"] in examples
    ]


def reset_unexplained_lines(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """Call it in a transaction, for attempts that have a new diagnosis."""
    UnexplainedLine.objects.filter(attempt__among=attempt_ids).delete()
    rules = rules_for_tasks()
    caught = [rules.symptoms[name].cause_name for name in rules.ids_by_trait[Trait.CATCH_ALL]]
    outputs = OutputRange.objects.filter(attempt__among=attempt_ids)
    rows = outputs.values_list("attempt", "attempt__sub_domain", "attempt__cause")
    unexplained = {pk for pk, sub_domain, cause in rows if sub_domain in UNDECIDED_SUB_DOMAINS or cause in caught}
    enqueue("reliability.tasks.find_unexplained_errors", cluster_id, unexplained)


def find_unexplained(attempt_id: int) -> None:
    attempt = Attempt.objects.select_related("diagnosis").filter(pk=attempt_id).first()
    if attempt is None or attempt.diagnosis is None:
        return
    found: dict[str, UnexplainedLine] = {}
    for line in _unknown_errors(attempt, attempt.diagnosis):
        found.setdefault(line.shape, line)
    with atomic():
        lock_jobs([attempt.parent_job_id])
        if Attempt.objects.filter(pk=attempt.pk, diagnosis=attempt.diagnosis).exists():
            UnexplainedLine.objects.filter(attempt=attempt).delete()
            UnexplainedLine.objects.bulk_create(list(found.values())[:MAX_SHAPES_PER_ATTEMPT])


def _unknown_errors(attempt: Attempt, diagnosis: Diagnosis) -> Iterator[UnexplainedLine]:
    """The lines that only a catch-all rule matched: the root, or all of them if the cause is undecided."""
    streams, catch_alls = diagnosis.streams_by_file(), rules_for_tasks().ids_by_trait[Trait.CATCH_ALL]
    is_open = attempt.sub_domain in UNDECIDED_SUB_DOMAINS
    for item in diagnosis.answer.evidence:
        if (
            item.symptom in catch_alls
            and item.line
            and item.file in streams
            and (is_open or item.role is EvidenceRole.ROOT)
        ):
            yield _line(attempt, streams[item.file], item.line, item.text, caught=not is_open)


def _line(attempt: Attempt, stream_id: int, number: int, text: str, *, caught: bool) -> UnexplainedLine:
    text = storable(text[:MAX_LINE_LENGTH])
    return UnexplainedLine(
        cluster_id=attempt.cluster_id,
        attempt=attempt,
        stream_id=stream_id,
        line=number,
        text=text,
        shape=shape_of(text),
        caught=caught,
    )
