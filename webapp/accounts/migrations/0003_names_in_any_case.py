"""Names that differ only in case are the same."""

import django.contrib.auth.validators
import django.db.models.functions.text
from django.db import migrations, models

import ingest.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_part_names"),
    ]

    operations = [
        migrations.AlterField(
            model_name="user",
            name="username",
            field=ingest.models.fields.NameField(
                error_messages={"unique": "Someone already has that name."},
                max_length=150,
                unique=True,
                validators=[django.contrib.auth.validators.UnicodeUsernameValidator()],
            ),
        ),
        migrations.AddConstraint(
            model_name="user",
            constraint=models.UniqueConstraint(
                django.db.models.functions.text.Lower("username"),
                name="one_person_a_name",
                violation_error_message="Someone already has that name.",
            ),
        ),
    ]
