"""Similar incidents are found by the template of their error, which stored diagnoses get here."""

import msgspec
from django.apps.registry import Apps
from django.db import migrations
from more_itertools import chunked, map_reduce

from attribution.diagnosis import DiagnosisResult
from ingest.diagnoses.root_errors import root_template


def fill_root_errors(apps: Apps, _: object) -> None:
    attempts, root_error = apps.get_model("ingest", "Attempt").objects, apps.get_model("ingest", "RootError")
    outputs = apps.get_model("ingest", "OutputRange").objects.exclude(attempt__sub_domain__in=["", "none"])
    paths = map_reduce(outputs.values_list("attempt", "stream__path"), lambda row: row[0], lambda row: row[1])
    for batch in chunked(list(paths), 200):
        bodies = attempts.filter(pk__in=batch).values_list("pk", "diagnosis__body")
        found = [(pk, root_template(msgspec.convert(body, DiagnosisResult), paths[pk])) for pk, body in bodies if body]
        root_error.objects.bulk_create(root_error(attempt_id=pk, template=text) for pk, text in found if text)


class Migration(migrations.Migration):
    dependencies = [("ingest", "0015_root_errors")]

    operations = [migrations.RunPython(fill_root_errors, migrations.RunPython.noop)]
