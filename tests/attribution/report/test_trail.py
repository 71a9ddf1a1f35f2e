"""The reason for the root says only what the evidence shows."""


def test_the_root_says_how_many_errors_it_explains(job):
    diagnosis = job.on("gpu-[1-2]").trains(until=40).syslog("gpu-2", xid=79, at=40.5).times_out(at=51).diagnose()

    assert diagnosis.summary.endswith("4 other errors followed.")
    assert diagnosis.evidence[0].reason == (
        "This is the earliest error that the job did not recover from, and it explains the other 4 errors."
    )


def test_a_root_that_is_logged_after_its_effects_is_not_called_the_earliest(job):
    job.on("gpu-[1-2]").trains(until=40).times_out([0], at=51).ends("NODE_FAIL", at=60)

    reason = job.diagnose().evidence[0].reason

    assert reason == "No other error accounts for this fault, and it explains the other error."


def test_neither_of_two_equal_causes_is_called_the_earliest(job):
    job.on("gpu-[1-2]").trains(until=58).syslog("gpu-1", xid=79, at=58.5).syslog("gpu-2", xid=119, at=58.5)
    diagnosis = job.diagnose()

    assert diagnosis.sub_domain == "ambiguous"
    assert {item.reason for item in diagnosis.evidence if item.role == "root"} == {
        "This could have ended the job, but another fault fits the evidence equally well."
    }
