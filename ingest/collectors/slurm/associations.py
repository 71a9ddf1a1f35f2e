"""Slurm's associations, by which the server lets a person see the jobs of their own accounts."""

import re
from datetime import UTC

from ingest.collectors.commands import CommandError, RunCommand
from ingest.collectors.poll_cycle import PollCycle

# The server stops trusting a list after a day, so an unchanged one is sent again well before that.
RESEND_SECONDS = 6 * 3600
PATH_PREFIX = "slurm/associations-"


def send_associations(cycle: PollCycle, run: RunCommand) -> None:
    """Only this cluster's are sent, since one slurmdbd may serve several. Raises CommandError."""
    if not (cluster := re.search(r"^ClusterName\s*= (\S+)", run(["scontrol", "show", "config"], {}), re.MULTILINE)):
        raise CommandError("scontrol show config gave no ClusterName, so the associations were not collected.")
    # Slurm's database keeps the name in lower case.
    query = ["show", "associations", f"cluster={cluster[1].lower()}", "format=Cluster,Account,User"]
    header, *rows = run(["sacctmgr", "--parsable2", *query], {}).splitlines() or [""]
    if not rows:
        raise CommandError("sacctmgr lists no associations. With PrivateData, the collector must be a Slurm operator.")
    table = "".join(f"{line}\n" for line in (header, *sorted(set(rows)))).encode(errors="replace")
    period = int(cycle.now.timestamp()) // RESEND_SECONDS
    path = f"{PATH_PREFIX}{cycle.now.astimezone(UTC):%Y%m%dT%H%M%S}.txt"
    cycle.report_if_changed("associations", path, table, compare_by=b"%d\n%b" % (period, table))
