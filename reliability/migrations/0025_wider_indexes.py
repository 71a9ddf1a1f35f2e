from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0019_wider_indexes"),
        ("reliability", "0024_owners"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="ledgerentry",
            name="long_entries",
        ),
        migrations.RemoveIndex(
            model_name="lossentry",
            name="losses_by_end",
        ),
        migrations.RemoveIndex(
            model_name="outage",
            name="reliability_cluster_302432_idx",
        ),
        migrations.AddIndex(
            model_name="ledgerentry",
            index=models.Index(
                condition=models.Q(("long", True)), fields=["cluster", "end", "start"], name="long_entries"
            ),
        ),
        migrations.AddIndex(
            model_name="lossentry",
            index=models.Index(
                fields=[
                    "cluster",
                    "end",
                    "start",
                    "stopped_at",
                    "lost_work",
                    "recovery",
                    "estimated",
                    "sub_domain",
                    "cause",
                ],
                name="losses_by_end",
            ),
        ),
        migrations.AddIndex(
            model_name="outage",
            index=models.Index(fields=["cluster", "end", "start", "kind", "node", "id"], name="outages_by_end"),
        ),
    ]
