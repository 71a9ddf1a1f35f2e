"""An owner's address may come from the identity provider."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reliability", "0026_swaps"),
    ]

    operations = [
        migrations.AddField(
            model_name="owneraddress",
            name="from_sign_on",
            field=models.BooleanField(default=False),
        ),
    ]
