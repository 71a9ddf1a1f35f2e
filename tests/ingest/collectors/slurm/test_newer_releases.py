"""What Slurm does after 22.05, in answers that are shaped after its source."""

from datetime import UTC, datetime

import pytest

from ingest.collectors.messages import ActionOrder
from ingest.collectors.slurm.accounting import SacctRow
from ingest.collectors.slurm.nodes import Scontrol, send_states
from ingest.collectors.slurm.outputs import OutputFollower
from ingest.models import Stream
from tests.ingest.readers.given import read

NOW = int(datetime(2026, 3, 2, 12, tzinfo=UTC).timestamp())


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("pattern", "names"), [("7-%2r.out", ["7-00.out", "7-01.out"]), ("%S.out", ["sAAA0.out", "sAAA1.out"])]
)
def test_each_attempts_output_is_collected_where_it_has_a_name_of_its_own(slurm, pattern, names, order):
    slurm.wire.now = datetime.fromtimestamp(NOW, UTC)
    rows = []
    for number, name in enumerate(names):
        start = NOW - 7200 + 3600 * number
        owner = slurm.write(name, f"attempt {number}\n", start + 500).stat()
        cells = {"WorkDir": str(slurm.folder), "StdOut": pattern, "Restarts": str(number), "SLUID": f"sAAA{number}"}
        rows.append(SacctRow("7", "7", owner.st_uid, owner.st_gid, start, start, start + 600, "FAILED", cells))

    def collect(cycle):
        outputs = OutputFollower([], [])
        for row in rows[::order]:
            outputs.track(cycle, row, None)
        outputs.follow(cycle, states_are_fresh=True)

    slurm.wire.run(collect)

    assert sorted(path.rpartition("/")[2] for path in Stream.objects.values_list("path", flat=True)) == names


@pytest.mark.parametrize(("kind", "updates"), [("drain", []), ("return", [["NodeName=gpu-01", "State=RESUME"]])])
def test_a_drained_node_that_is_to_be_rebooted_is_still_drained(kind, updates):
    done = []

    def run(arguments, _):
        if arguments[0] == "scontrol":
            done.append(arguments[2:])
        return "gpu-01    idle+drain+reboot_requested    \n" if "StateComplete" in arguments[-1] else "gpu-01 reboot\n"

    Scontrol(run)(ActionOrder(id=1, kind=kind, node="gpu-01", reason="Xid 79"))

    assert done == updates


def test_a_snapshot_does_not_take_a_node_that_awaits_its_reboot_for_one_in_service():
    reading = read("NODELIST|STATE|REASON\ngpu-01|reboot|Xid 79\ngpu-02|mixed@|none\ngpu-03|blocked|none\n")

    assert [outage.node for outage in reading.outages] == ["gpu-01"]


def test_a_node_that_is_blocked_for_a_job_has_not_left_service(wire):
    changes = []
    for state in ("idle", "blocked"):
        answer = f"NODELIST|STATE|TIMESTAMP|USER|GRES|REASON\ngpu-01|{state}|Unknown|Unknown|gpu:8|none\n"
        wire.run(lambda cycle, answer=answer: changes.append(send_states(cycle, lambda *_: answer)))

    assert changes[-1] is False
