"""The jobs, owners and nodes that a term names. Each is found through an index, so at any age."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from django.db import connection
from django.db.models import Q, QuerySet

from attribution.masking import sanitize
from ingest.models import Attempt, Cluster, GpuLocation, JobAlias, Node, Stream
from reliability.search.terms import Term

MAX_ARRAYS = 50  # each takes a condition of its own
MIN_GPU_ID_LENGTH = 4

Owners = Sequence[tuple[str, str]]  # "user" or "account", and a name

# DISTINCT would read every attempt. This steps through the column's index from one value to the next.
_DISTINCT = """
    WITH RECURSIVE found (name) AS (
        SELECT MIN("{column}") FROM {table}
        UNION ALL SELECT (SELECT MIN("{column}") FROM {table} WHERE "{column}" > found.name)
        FROM found WHERE found.name IS NOT NULL
    ) SELECT '{column}' AS kind, name FROM found WHERE name <> ''
"""


def owner_names() -> Owners:
    """Every user and account, as spelled in the records."""
    with connection.cursor() as cursor:
        selects = (_DISTINCT.format(table=Attempt._meta.db_table, column=column) for column in ("user", "account"))
        cursor.execute(" UNION ALL ".join(f"SELECT * FROM ({select}) AS names" for select in selects))
        return list(cursor.fetchall())


def of_owner(term: Term, owners: Owners) -> Q:
    """The filter for rows with a `user` and an `account`."""
    typed = set(term.lowered)
    named = ((column, name) for column, name in owners if name.lower() in typed and sanitize(name) == name)
    return Q(Q(pk__in=()), *named, _connector=Q.OR)


def of_job(term: Term) -> Q:
    """The filter for the attempts of a job and its array tasks, named by id, by raw id or by the path of its output."""
    numbers = [job for job in term.jobs if job.isdecimal()]
    jobs = set(JobAlias.objects.filter(alias__among=numbers).values_list("job", flat=True))
    for path in (text for text in term.texts if "." in text or "/" in text):
        jobs.update(_jobs_writing(path))
    tasks = (Q(job__startswith=f"{job}_") for job in numbers[:MAX_ARRAYS])
    # Any word may be a job's id. One that is none must not keep the database from using the index of an owner.
    known = set(Attempt.objects.filter(job__in=term.jobs).values_list("job", flat=True))
    return Q(Q(job__in=known), Q(parent_job__in=jobs), *tasks, _connector=Q.OR)


def nodes_named(term: Term) -> set[int]:
    return set(Node.objects.filter(name__among=term.hosts).values_list("pk", flat=True))


def nodes_with_gpu(term: Term) -> set[int]:
    return set(gpus_named(term).values_list("node", flat=True))


def gpus_named(term: Term) -> QuerySet[GpuLocation]:
    """Where a GPU with this serial number or UUID was seen. A UUID's first part is enough."""
    ids = [text for text in term.texts if len(text) >= MIN_GPU_ID_LENGTH and any(map(str.isdigit, text))]
    serials = {spelling for text in ids for spelling in (text, text.upper(), text.lower())}
    uuids = [f"GPU-{text.lower().removeprefix('gpu-')}" for text in ids]
    beginnings = (Q(uuid__startswith=f"{uuid}-") for uuid in uuids[:MAX_ARRAYS])
    return GpuLocation.objects.filter(
        Q(Q(serial__in=serials), Q(uuid__in=[*ids, *uuids]), *beginnings, _connector=Q.OR)
    )


def nodes_partly_named(term: Term) -> list[int]:
    """A word such as `gpu`, which has no digit and is in most nodes' names, is taken for no part of a name."""
    parts = [text for text in term.lowered if " " not in text]
    if not parts:
        return []
    holds, alike = term.finder(), Q(*(Q(name__contains=part) for part in parts), _connector=Q.OR)
    found = [pk for pk, name in Node.objects.filter(alike).values_list("pk", "name") if holds(name)]
    is_common = found and not any(map(str.isdigit, "".join(parts))) and 2 * len(found) > Node.objects.count()
    return [] if is_common else found


def _jobs_writing(path: str) -> set[int]:
    """An upload keeps only the end of a file's path."""
    parts = PurePosixPath(path).parts
    ends = [str(PurePosixPath(*parts[start:])) for start in range(len(parts))]
    # The index of paths begins with the cluster.
    outputs = Stream.objects.filter(cluster__in=Cluster.objects.all(), path__in=ends).exclude(job=None)
    return set(outputs.values_list("job", flat=True))
