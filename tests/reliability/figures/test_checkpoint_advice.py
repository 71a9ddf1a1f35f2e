import pytest

from reliability.models import Run
from reliability.runs.queries import detail_of
from tests.reliability.figures.training import log, record
from tests.reliability.scenes import DAY, HOUR, attempt, xid
from tests.webapp.pages.evidence import traceback
from tests.webapp.people import signed_in, with_token

CRASH, LENGTH = traceback("KeyError: 'labels'"), 234  # minutes


def training(job, state="COMPLETED", saves=(), ending="", **fields):
    output = log(10, 220, saves=saves, save_minutes=1, done=state == "COMPLETED") + ending
    return record(job, 0, LENGTH, state, name=f"run-{job}", on=f"gpu-{job}", **fields) | {f"slurm-{job}.out": output}


@pytest.fixture
def runs(cluster, send):
    """Another team's huge job makes the cluster seem very reliable."""
    files = record(9, -20 * DAY, 0, "NODE_FAIL", name="unreleased", user="zelda", gpus=6000, on="big-1")
    files |= training(1, "FAILED", [100, 200], CRASH) | training(2, "FAILED", (), CRASH) | training(3)
    files |= training(4, "NODE_FAIL", [100, 200]) | xid("gpu-4", LENGTH - 1) | training(5, "TIMEOUT", [100, 200])
    send(cluster, files | training(6, "PREEMPTED", [100, 200]))
    return {job: detail_of(Run.objects.get(pk=attempt(job).pk)).checkpoint_advice for job in range(1, 7)}


def test_advice_allows_for_what_really_stopped_the_run(runs):
    of_cluster = runs[3].mean_time_to_failure_seconds
    with_a_crash = pytest.approx(1 / (1 / of_cluster + 1 / (LENGTH * 60)))

    assert of_cluster > 900 * DAY * 60
    assert {job: (one.mean_time_to_failure_seconds, one.own_interruptions) for job, one in runs.items()} == {
        **dict.fromkeys((1, 2, 6), (with_a_crash, 1)),
        **dict.fromkeys((3, 5), (of_cluster, 0)),
        4: (LENGTH * 60, 0),
    }
    # Daly's interval for a save of a minute and a failure in 3.9 hours.
    assert [runs[job].best_interval_seconds for job in (1, 2, 4, 6)] == pytest.approx([1258] * 4, abs=1)

    never_saved = runs[2]
    assert (never_saved.saves_now, never_saved.save_is_assumed, runs[1].save_is_assumed) == (False, True, False)
    assert (never_saved.interval_seconds, never_saved.is_worth_a_change) == (220 * 60, True)
    assert (runs[3].saves_now, runs[3].is_worth_a_change) == (False, False)


def test_advice_is_the_same_whoever_looks_and_tells_of_no_other_job(runs):
    address, owner = f"runs/{attempt(2).pk}/", {"slurm_users": ["ann"]}

    answers = [
        with_token(role, **limits).get(f"/api/v1/{address}") for role, limits in (("admin", {}), ("viewer", owner))
    ]
    page = signed_in("viewer", **owner).get(f"/{address}").text

    assert answers[0].json() == answers[1].json()
    assert "shows no checkpoint in 3.7 h of training. Save every <strong>21 min</strong>." in page
    assert not any(word in page + answers[1].text for word in ("zelda", "unreleased", "big-1"))


def test_without_any_failure_a_run_is_still_told_that_it_never_saved(cluster, send):
    send(cluster, training(1) | record(2, 0, HOUR))

    reason = detail_of(Run.objects.get()).no_advice_because

    assert ("shows no checkpoint" in reason, "no failure is known" in reason) == (True, True)
