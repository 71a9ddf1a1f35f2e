"""Whether the nodes that are flagged as repeat offenders go on to fail more than the rest. Prints a Markdown table.

    .venv/bin/python -m benchmarks.repeat_offenders FOLDER

FOLDER holds an inventory and a table of outages. It is imported into a scratch database, and the test runs for each day
on the 90 days before it. A node is followed for 90 days from the day on which it is first flagged, or to the end.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import django

from reliability.metrics.intervals import DAY, Interval
from reliability.metrics.outages import Fault, node_episodes


def report():
    from ingest.models import Cluster
    from reliability.figures.node_advice import HISTORY_DAYS, advise_on_nodes, history_until

    cluster = Cluster.objects.get()
    outages = cluster.outages.filter(kind="fault").exclude(end=None).values_list("node", "start", "end")
    faults = [Fault(node, start.timestamp(), end.timestamp(), 0) for node, start, end in outages]
    episodes = [episode[0] for episode in node_episodes(faults)]
    first, last = min(fault.start for fault in faults), max(fault.start for fault in faults)
    flagged = {}
    for day in range(int(first // DAY) + 1, int(last // DAY) + 1):
        for offender in advise_on_nodes(cluster, history_until(day * DAY)).offenders:
            if offender.stands_out:
                flagged.setdefault(offender.node_id, (day * DAY, offender))
    print(f"{cluster.nodes.count()} nodes, {len(faults)} faults, {len(episodes)} episodes.\n")
    print("| Node | Flagged on | Episodes before | Days followed | Episodes after | Mean of other nodes |")
    print("|---|---|--:|--:|--:|--:|")
    for node, (time, offender) in flagged.items():
        after = Interval(time, min(time + HISTORY_DAYS * DAY, last))
        later = [episode.node for episode in episodes if after.holds(episode.start)]
        others = (len(later) - later.count(node)) / (cluster.nodes.count() - 1)
        day = f"{datetime.fromtimestamp(time, UTC):%F}"
        cells = offender.node, day, offender.episodes, round(after.seconds / DAY), later.count(node), f"{others:.2f}"
        print("|", " | ".join(map(str, cells)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as data:
        for name in [name for name in os.environ if name.startswith("FIRSTFAULT_")]:
            del os.environ[name]
        os.environ.update(FIRSTFAULT_DATA_DIR=data, DJANGO_SETTINGS_MODULE="webapp.settings")
        command = [Path(sys.executable).with_name("firstfault"), "import", folder, "--cluster", "trace"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        django.setup()
        report()


if __name__ == "__main__":
    main()
