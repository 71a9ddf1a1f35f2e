"""Text that is only quoted is no event."""

import pytest

from tests.attribution.job import diagnose_output, steps

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


@pytest.mark.parametrize(
    "line",
    [
        f'sample 3 prompt: "What does {ECC} mean?"',
        f"response: {ECC}",
        f"+ grep -q '{ECC}' train.log",
        f"  retry_on_errors ........ ['{ECC}']",
        f'    raise RuntimeError("{ECC}")',
        f"If you see {ECC}, write to the help desk.",
    ],
)
def test_a_quoted_error_is_not_cited(line):
    diagnosis = diagnose_output(steps(1, 40), line, outcome="failed")

    assert (diagnosis.sub_domain, diagnosis.evidence) == ("unattributed", ())


@pytest.mark.parametrize("line", [f'step failed: "{ECC}"', f'{{"level": "error", "msg": "{ECC}"}}'])
def test_a_program_may_put_its_own_error_in_quotes(line):
    assert diagnose_output(steps(1, 40), line, outcome="failed").sub_domain == "hardware"


def test_an_xid_that_a_user_wrote_to_syslog_suspects_no_node(job):
    line = "Mar  2 10:59:30 gpu-1 alice: NVRM: Xid (PCI:0000:4c:00): 79, pid=7, GPU has fallen off the bus."

    diagnosis = job.on("gpu-[1-2]").trains(until=59).writes(line, file="syslog/gpu-1.log").diagnose()

    assert (diagnosis.sub_domain, diagnosis.suspect_nodes) == ("unattributed", ())
