"""`rebuild` puts right what release 0.1.0 made of its files."""

from datetime import UTC, datetime

import pytest

from ingest.readers.nodes import sinfo
from tests.webapp.cli.running import run

HEADER = "REASON               USER      TIMESTAMP           NODELIST\n"


def listed(hour, nodes, command=""):
    clock = f"Mon Mar 02 {hour}:00:00 2026\n" if hour else ""
    return f"{command}{clock}{HEADER}Xid 79               root      2026-03-02T09:30:00 {nodes}\n"


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize(
    ("later", "end"),
    [
        ([listed(11, "g-02")], None),
        ([listed(None, "g-02")], None),
        ([listed(11, "g-02"), listed(12, "g-01")], None),
        ([listed(11, "g-02"), listed(12, "g-02", "$ sinfo -R\n")], datetime(2026, 3, 2, 12, tzinfo=UTC)),
        ([listed(11, "g-02", "$ sinfo -R\n")], datetime(2026, 3, 2, 11, tzinfo=UTC)),
    ],
)
def test_an_outage_that_a_narrowed_sinfo_closed_is_open_again(send, cluster, monkeypatch, later, end, pruned):
    with monkeypatch.context() as old_release:
        old_release.setattr(sinfo, "_asks_for_all_nodes", lambda _: True)
        for text in (listed(10, "g-[01-02]"), *later):
            send(cluster, {"sinfo.txt": "\n" + text})
    outage = cluster.outages.get(node__name="g-01")
    cluster.streams.update(pruned_at=datetime.now(UTC) if pruned else None)

    assert run("rebuild").exit_code == 0

    assert cluster.outages.values_list("pk", "end").get(node__name="g-01") == (outage.pk, end)
