"""The kubelet puts a time in front of each line, where rules expect the line's own beginning."""

import io

import pytest
import zstandard

from attribution.enums import EvidenceSource
from attribution.extract.scanner import resume_scan, scan_text
from ingest.collectors.kubernetes.collector import KubernetesCollector
from ingest.imports.scans import scan_again, stored_scan
from ingest.models import Attempt, LogCursor, Stream
from ingest.rules import current_rules
from ingest.store.segments import read_all
from tests.ingest.collectors.kubernetes.pretend import at, ended, running
from tests.ingest.collectors.wiring import Wire

LINES = [
    "3: step 10 loss 2.5",
    "3: Traceback (most recent call last):",
    '3:   File "train.py", line 9, in <module>',
    "3:     batch['position_ids']",
    "3: KeyError: 'position_ids'",
    "srun: error: gpu-1: task 3: Exited with exit code 1",
]


def findings(scan):
    return [(one.rule, one.line, one.text, one.task, one.traceback, one.frame) for one in scan.matches]


@pytest.mark.parametrize("is_upgraded_midway", [False, True])
def test_a_containers_log_is_scanned_as_a_file_and_dated_by_the_kubelet(k8s, cluster, tmp_path, is_upgraded_midway):
    wire, rules = Wire(cluster, tmp_path), current_rules()
    log = [(at(10 * number), line) for number, line in enumerate(LINES, 1)]
    k8s.pod("a", running(0))
    k8s.logs["a", False] = log[:3]
    wire.at(at(35)).run(KubernetesCollector(k8s))
    if is_upgraded_midway:
        _, as_released = resume_scan(
            None, read_all(Stream.objects.get(path__endswith="0.log")), EvidenceSource.JOB, rules
        )
        assert LogCursor.objects.update(scanner_state=zstandard.compress(as_released)) == 1

    k8s.pod("a", ended(0, 60), phase="Failed")
    k8s.logs["a", False] = log
    wire.at(at(90)).run(KubernetesCollector(k8s))

    stream = Stream.objects.get(path="ml/a/main.0.log")
    scan = stored_scan(stream, rules)
    assert findings(scan) == findings(
        scan_text(io.BytesIO("\n".join(["", *LINES]).encode()), EvidenceSource.JOB, rules)
    )
    assert [one.stamp.seconds for one in scan.matches] == [at(50).timestamp(), at(60).timestamp()]
    assert scan == scan_again(stream, rules)
    assert Attempt.objects.get().sub_domain == "application"
