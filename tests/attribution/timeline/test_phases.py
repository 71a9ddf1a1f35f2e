from datetime import UTC, datetime, timedelta
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from attribution.diagnosis import Milestone
from attribution.enums import Outcome
from attribution.timeline.phases import checkpoints_of, phases_of


def at(minute):
    return None if minute is None else datetime(2026, 3, 2, tzinfo=UTC) + timedelta(minutes=minute)


def marks(*found):
    return [Milestone(kind, at(minute), step) for kind, minute, step in found]


def minutes(outcome, milestones, submit=0, start=5, end=100):
    phases = phases_of(at(submit), at(start), at(end), Outcome(outcome), milestones)
    return [(phase.activity, (phase.end - phase.start) // timedelta(minutes=1)) for phase in phases]


TRAINED = marks(("step", 10, 100), ("saved", 70, 700), ("step", 90, 900))


def test_an_attempt_that_was_cut_short_shows_what_was_not_saved_and_how_long_it_stood_still():
    expected = [("queued", 5), ("starting", 5), ("training", 60), ("unsaved", 20), ("silent", 10)]

    assert minutes("failed", TRAINED) == expected


def test_a_completed_attempt_lost_nothing():
    assert minutes("completed", TRAINED)[2:] == [("training", 80), ("finishing", 10)]


def test_work_is_not_called_unsaved_where_no_save_is_ever_logged():
    assert minutes("failed", TRAINED[::2])[2:] == [("training", 80), ("silent", 10)]


def test_with_no_steps_it_is_known_only_to_have_run_or_waited():
    assert minutes("failed", []) == [("queued", 5), ("running", 95)]
    assert minutes("cancelled", [], start=None) == [("queued", 100)]


def test_with_no_record_or_no_end_the_steps_bound_it():
    assert minutes("unknown", TRAINED, None, None, None) == [("training", 80)]
    assert minutes("running", TRAINED, end=None)[-1] == ("training", 80)


def test_an_untimed_checkpoint_is_placed_by_its_step_and_says_so():
    (save,) = checkpoints_of(marks(("step", 10, 100), ("saved", None, 300), ("step", 90, 900)))

    assert (save.time, save.estimated) == (at(30), True)


MINUTE = st.none() | st.integers(0, 50)


@given(MINUTE, MINUTE, MINUTE, st.lists(st.tuples(st.sampled_from(["step", "saved"]), MINUTE, MINUTE), max_size=5))
def test_whatever_the_clocks_say_phases_do_not_overlap_or_outlast_the_record(submit, start, end, found):
    phases = phases_of(at(submit), at(start), at(end), Outcome.FAILED, marks(*found))

    assert all(phase.start < phase.end <= (at(end) or phase.end) for phase in phases)
    assert all(a.end == b.start for a, b in pairwise(phases))
