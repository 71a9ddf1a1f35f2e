"""The diagnoses that are already stored appear on the pages of their rules."""

from collections import defaultdict

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps
from more_itertools import chunked, unique_everseen

from ingest.database_text import indexable

BATCH_SIZE = 1000
MAX_TEXT_LENGTH = 500


def index_citations(apps: StateApps, _: BaseDatabaseSchemaEditor) -> None:
    attempts, files, cited = (apps.get_model("ingest", name) for name in ("Attempt", "CitedFile", "CitedSymptom"))
    citing = attempts.objects.filter(diagnosis__body__evidence__0__has_key="symptom")
    for batch in chunked(list(citing.values_list("pk", flat=True)), BATCH_SIZE):
        found = attempts.objects.filter(pk__in=batch)
        streams: dict[tuple[int, str], tuple[int | None, int | None]] = defaultdict(lambda: (None, None))
        in_batch = files.objects.filter(diagnosis__in=found.values("diagnosis"))
        for diagnosis, file, stream, job in in_batch.values_list("diagnosis", "file", "stream", "stream__job"):
            streams[diagnosis, file] = stream, job
        rows = found.values_list("pk", "when", "parent_job", "diagnosis", "diagnosis__body__evidence")
        cited.objects.bulk_create(
            cited(
                attempt_id=pk,
                when=when,
                symptom=indexable(item["symptom"]),
                stream_id=streams[diagnosis, item["file"]][0],
                text=item["text"][:MAX_TEXT_LENGTH],
                node=item["node"] or "",
                **{name: item[name] for name in ("rule", "role", "file", "line")},
            )
            for pk, when, job, diagnosis, evidence in rows
            for item in unique_everseen(
                (one for one in evidence if one["role"] != "context" or streams[diagnosis, one["file"]][1] == job),
                key=lambda one: one["symptom"],
            )
        )


class Migration(migrations.Migration):
    dependencies = [("ingest", "0011_cited_symptoms")]

    operations = [migrations.RunPython(index_citations)]
