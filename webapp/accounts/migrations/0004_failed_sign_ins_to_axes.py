"""django-axes takes over the count of failed sign-ins, so that an upgrade frees nobody who is locked out."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta
from ipaddress import ip_address

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps
from django.utils import timezone


def copy_recent_tries(apps: StateApps, _: BaseDatabaseSchemaEditor) -> None:
    tries = apps.get_model("accounts", "SignInTry").objects.filter(at__gte=timezone.now() - timedelta(minutes=15))
    for (username, address), count in Counter((one.username, _ip_address(one.address)) for one in tries).items():
        attempts = apps.get_model("axes", "AccessAttempt").objects
        attempts.create(username=username, ip_address=address, failures_since_start=count)


def _ip_address(text: str) -> str | None:
    with suppress(ValueError):
        return str(ip_address(text))
    return None


class Migration(migrations.Migration):
    dependencies = [("accounts", "0003_names_in_any_case"), ("axes", "0010_accessattemptexpiration")]

    operations = [
        migrations.RunPython(copy_recent_tries, migrations.RunPython.noop),
        migrations.DeleteModel("SignInTry"),
    ]
