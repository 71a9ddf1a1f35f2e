"""What to do next, and why the runners-up lost."""

import pytest

from attribution.diagnosis import Recovery, ResumePoint
from attribution.render.markdown import as_markdown
from attribution.render.text import as_text
from attribution.report.recovery import retry_after
from attribution.rule_schema import Retry, SymptomKind
from tests.attribution.job import built_in_rules, diagnose_output, steps, traceback

SAVED = "Saved checkpoint to /runs/step_300.pt"


@pytest.fixture
def saved(job):
    return job.on("gpu-[1-4]").trains(until=30).writes(SAVED).trains(since=31, until=58)


def test_a_lost_gpu_is_retried_without_its_node_from_the_last_checkpoint(saved):
    diagnosis = saved.syslog("gpu-3", xid=79, at=58.5).diagnose()

    point = ResumePoint(300, "/runs/step_300.pt")
    assert diagnosis.recovery == Recovery(retry=True, exclude=("gpu-3",), resume_from=point)
    for shown in (as_text(diagnosis, 200), as_markdown(diagnosis)):
        assert "Yes, the job should work if it is resubmitted unchanged. Exclude gpu-3." in shown
        assert "The checkpoint of step 300 at /runs/step_300.pt" in shown


def test_a_bug_is_not_retried_and_excludes_nothing(saved):
    recovery = saved.prints(rank=5, error="KeyError: 'labels'").diagnose().recovery

    assert (recovery.retry, recovery.exclude) == (False, ())


def test_an_unattributed_failure_cannot_say(saved):
    assert saved.diagnose().recovery.retry is None


def test_a_completed_job_has_nothing_left_to_do(saved):
    assert saved.ends("COMPLETED", at=59, code="0:0").diagnose().recovery == Recovery(retry=False)


def test_a_time_limit_is_worth_a_retry_only_with_a_checkpoint():
    limit = "slurmstepd: error: *** JOB 4242 ON gpu-1 CANCELLED AT 2026-03-02T11:00:00 DUE TO TIME LIMIT ***"
    saved = "Saved checkpoint to /runs/step_30.pt"

    resumable, afresh = diagnose_output(steps(1, 30), saved, steps(31, 40), limit), diagnose_output(steps(1, 40), limit)

    assert (resumable.recovery.retry, afresh.recovery.retry) == (True, None)
    assert "Yes, to continue from its checkpoint." in as_text(resumable, 200)
    assert "With a longer time limit" in as_text(afresh, 200)
    assert "unchanged" not in as_text(resumable, 200) + as_text(afresh, 200)


def test_no_action_says_to_resubmit_unchanged_where_a_retry_would_fail():
    faults = [one for one in built_in_rules().symptoms.values() if one.kind is SymptomKind.FAULT]
    promising = [one for one in faults if "can be resubmitted unchanged" in one.action]

    assert promising
    assert [one.id for one in promising if retry_after(one) is Retry.NO] == []


@pytest.mark.parametrize(
    ("error", "is_pytorch"),
    [
        ("jaxlib.xla_extension.XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: PjRT_Client_Connect", False),
        ("torch.distributed.DistBackendError: [Rank 0] Watchdog caught collective operation timeout: WorkNCCL()", True),
    ],
)
def test_advice_fits_the_framework(error, is_pytorch):
    diagnosis = diagnose_output(traceback(error))

    advice = " ".join([diagnosis.action, *(one.check for one in diagnosis.alternatives)])
    assert ("TORCH_NCCL_TRACE_BUFFER_SIZE" in advice) == ("TORCH_" in advice) == is_pytorch


def test_the_runner_up_is_shown_with_why_it_lost(saved):
    saved.syslog("gpu-2", "nfs: server filer2 not responding, still trying", at=58.4)

    diagnosis = saved.prints(rank=5, error="KeyError: 'labels'").diagnose()

    root, other = diagnosis.candidates
    assert (root.sub_domain, other.sub_domain) == ("application", "storage")
    assert root.score > other.score == sum(other.features.values())
    assert diagnosis.evidence[other.evidence].symptom == other.symptom
    assert f"(syslog/gpu-2.log:1). {other.reason}" in as_text(diagnosis, 200)
