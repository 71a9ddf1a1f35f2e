"""A target records how its last delivery went, so that a failed test shows too."""

from django.apps.registry import Apps
from django.db import migrations, models


def copy_last_deliveries(apps: Apps, _: object) -> None:
    targets = apps.get_model("reliability", "AlertTarget").objects
    messages = apps.get_model("reliability", "Message").objects.filter(tries__gt=0).order_by("created_at")
    for pk in targets.values_list("pk", flat=True):
        if last := messages.filter(target=pk).last():
            targets.filter(pk=pk).update(last_tried_at=last.sent_at or last.created_at, last_error=last.error)


class Migration(migrations.Migration):
    dependencies = [
        ("reliability", "0011_changes_to_undo"),
    ]

    operations = [
        migrations.AddField(
            model_name="alerttarget",
            name="last_error",
            field=models.TextField(blank=True, default="", editable=False),
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="last_tried_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.RunPython(copy_last_deliveries, migrations.RunPython.noop),
    ]
