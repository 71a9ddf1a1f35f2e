import pytest

from attribution.evidence import ProgressKind
from ingest.outbox.inline import run_due_tasks
from reliability.runs.progress import ProgressReport, report_progress
from tests.reliability.figures.training import buckets
from tests.reliability.scenes import at


@pytest.mark.parametrize("order", [1, -1])
def test_steps_that_an_array_task_reports_under_its_raw_id_reach_goodput(cluster, send, order):
    row = f"15_1|17|COMPLETED|{at(0).isoformat()}|{at(70).isoformat()}|gres/gpu=60"
    steps = [ProgressReport(ProgressKind.STEP, at(10 + step), step) for step in range(1, 61)]
    arrivals = [
        lambda: send(cluster, {"sacct.txt": f"JobID|JobIDRaw|State|Start|End|AllocTRES\n{row}\n"}),
        lambda: report_progress(cluster.pk, "17", [ProgressReport(ProgressKind.STARTED, at(10)), *steps]),
    ]
    for arrive in arrivals[::order]:
        arrive()
        run_due_tasks()

    assert buckets(cluster) == {"startup": 10, "productive": 60}
