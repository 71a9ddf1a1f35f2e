"""An error that the last good attempt printed too is weaker evidence."""

from datetime import UTC
from io import BytesIO

import pytest

from attribution.attempt import AttemptRecord
from attribution.choose.routine import GoodAttempt
from attribution.engine import diagnose
from attribution.enums import Outcome
from attribution.evidence import Evidence
from ingest.local_diagnosis import read_files
from ingest.readers.files import InputFile
from tests.attribution.job import built_in_rules, steps, traceback

NOISE = "shardd: fatal: lease 17 on /data/a lost"
GRAVE = "OSError: [Errno 122] Disk quota exceeded: '/home/u1/.cache/stats-17.json'"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
REASON = "The last good attempt, job 1, printed this too and kept working, so it is weaker evidence."


def scan_of(*lines):
    file = InputFile("slurm-2.out", None, BytesIO("\n".join([*lines, ""]).encode()), [])
    return read_files([file], built_in_rules(), UTC).outputs[0].scan


def failure(*lines, good=None, completed=True):
    lookup = good and (lambda: GoodAttempt("job 1", completed, [scan_of(*good)]))
    evidence = [Evidence("slurm-2.out", scan_of(steps(1, 9), *lines))]
    return diagnose(
        AttemptRecord("2", Outcome.FAILED, "FAILED"), evidence, built_in_rules(), zone=UTC, last_good=lookup
    )


def test_an_error_that_the_good_attempt_outlived_is_not_blamed():
    answer = failure(NOISE, good=[NOISE.replace("17", "4"), steps(1, 9)])

    assert (failure(NOISE).sub_domain, answer.sub_domain) == ("application", "unattributed")
    assert [(item.role, item.demoted_by, item.reason) for item in answer.evidence] == [("context", "routine", REASON)]
    assert (answer.candidates[0].features["routine"], answer.candidates[0].reason) == (-11, REASON)


def test_a_new_error_wins_over_a_routine_one_that_came_first():
    answer = failure(GRAVE, OUT_OF_MEMORY, good=[GRAVE])

    assert (failure(GRAVE, OUT_OF_MEMORY).sub_domain, answer.cause) == ("storage", "gpu_out_of_memory")


def test_a_grave_error_without_a_rival_is_still_the_root_but_less_surely():
    alone, answer = failure(GRAVE), failure(GRAVE, good=[GRAVE])

    assert (alone.confidence, answer.confidence, answer.cause) == ("high", "medium", alone.cause)
    assert answer.evidence[0].reason.endswith(REASON)


@pytest.mark.parametrize(
    ("lines", "good"),
    [
        ([traceback("KeyError: 'mask'")], [traceback("KeyError: 'mask'")]),
        (["RuntimeError: CUDA error: uncorrectable ECC error encountered"],) * 2,
        (
            ["run.sh: line 9: /a/train.py: No such file or directory"],
            ["run.sh: line 2: /a/env.sh: No such file or directory"],
        ),
        ([f"{NOISE} with status 7"], [f"{NOISE} with status 1"]),
        ([NOISE] * 4, [NOISE]),
    ],
    ids=["it killed the job", "a node's fault", "another file", "another code", "far more often"],
)
def test_what_is_never_excused(lines, good):
    answer = failure(*lines, good=good)

    assert answer == failure(*lines)
    assert answer.sub_domain != "unattributed"


def test_what_followed_the_time_limit_was_not_outlived():
    assert failure(NOISE, good=[steps(1, 9), NOISE], completed=False).sub_domain == "application"
    assert failure(NOISE, good=[NOISE, steps(1, 9)], completed=False).sub_domain == "unattributed"
