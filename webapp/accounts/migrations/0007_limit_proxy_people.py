"""The people whom the proxy's header created could read every job. They now follow single sign-on.

Nothing marked them, but everyone else has an entry in the audit trail that says who added them.
"""

import re

from django.apps.registry import Apps
from django.db import migrations


def limit_proxy_people(apps: Apps, _: object) -> None:
    entries = apps.get_model("reliability", "AuditEntry").objects.filter(action__in=["access.added", "access.changed"])
    summaries = entries.values_list("summary", flat=True)
    audited = {found.groups() for summary in summaries if (found := re.match(r"(Added|Changed) (\S+) \(", summary))}
    people = apps.get_model("accounts", "User").objects
    current_names = set(people.values_list("username", flat=True))
    for person in people.exclude(role="admin"):
        # An earlier migration gave a number to a name that differed from another only in case.
        names = {person.username} | ({re.sub(r"-\d+$", "", person.username)} - current_names)
        # An admin who made a newcomer a reviewer meant it. One who only disabled a viewer did not choose their access.
        verbs = ("Added", "Changed") if person.role == "reviewer" else ("Added",)
        is_chosen = any((verb, name) in audited for verb in verbs for name in names)
        if not (is_chosen or person.slurm_accounts or person.slurm_users):
            people.filter(pk=person.pk).update(follows_sign_on=True)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0006_sign_on"), ("reliability", "0027_addresses_from_sign_on")]

    operations = [migrations.RunPython(limit_proxy_people, migrations.RunPython.noop)]
