from django.apps.registry import Apps
from django.db import migrations
from more_itertools import chunked

from attribution.log_templates import template_of


def reword_shapes(apps: Apps, schema_editor: object) -> None:
    """Stored lines must be counted together with new lines of the same error."""
    lines = apps.get_model("reliability", "UnexplainedLine").objects
    for ids in chunked(list(lines.values_list("pk", flat=True)), 500):
        batch = list(lines.filter(pk__in=ids).only("text"))
        for line in batch:
            line.shape = template_of(line.text, keep_quotations=False)
        lines.bulk_update(batch, ["shape"])


class Migration(migrations.Migration):
    dependencies = [("reliability", "0014_losses_and_targets")]

    operations = [migrations.RunPython(reword_shapes, migrations.RunPython.noop)]
