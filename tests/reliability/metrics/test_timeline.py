from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from attribution.evidence import ProgressKind, ProgressPoint
from attribution.scope.progress import TimedPoint
from reliability.metrics.progress import merge_progress
from reliability.metrics.run_links import LinkReason, RunCandidate, RunEnd, link_attempts
from reliability.metrics.segments import segments_in
from reliability.metrics.timeline import LOSSES, Bucket, TimelineAttempt, timeline_of

times, numbers = st.integers(0, 1000), st.none() | st.integers(0, 30)
any_points = st.lists(
    st.tuples(st.sampled_from([*ProgressKind, *[ProgressKind.STEP] * 5]), st.none() | times, numbers, numbers, numbers),
    max_size=20,
).map(
    lambda rows: [
        TimedPoint(ProgressPoint(kind, line, None, step, line, seconds, elapsed), time)
        for line, (kind, time, step, seconds, elapsed) in enumerate(rows)
    ]
)


@st.composite
def runs(draw):
    """However little sense the logs make."""
    parts, now = [], 0
    for attempt in range(draw(st.integers(1, 4))):
        start = now + draw(st.integers(0, 100))
        now = start + draw(st.integers(0, 300))
        segments = segments_in(merge_progress(draw(st.lists(any_points, max_size=2))), draw(st.none() | times))
        flags = {"interrupted": draw(st.booleans()), "has_output": draw(st.booleans())}
        submit = draw(st.none() | times)
        parts.append(
            TimelineAttempt(id=attempt, submit=submit, start=start, end=now, gpus=8, segments=segments, **flags)
        )
    return parts


@given(runs())
def test_the_buckets_add_up_to_the_wall_time(parts):
    spans = timeline_of(parts).spans
    edges = [parts[0].start, *(edge for span in spans for edge in (span.start, span.end)), parts[-1].end]

    assert edges[::2] == edges[1::2]
    assert all(span.end > span.start for span in spans)
    if not any(part.segments for part in parts):
        assert not {span.bucket for span in spans} & {Bucket.PRODUCTIVE, *LOSSES}


def candidate(id, start, end, resumed=0, reached=100, **fields):
    return RunCandidate(
        id, fields.pop("job", str(id)), start, end, resumed=(resumed, resumed), reached=reached, **fields
    )


def links(*attempts, **options):
    return {
        id: (link.previous, link.reason) for id, link in link_attempts(attempts, **options).items() if link.previous
    }


def test_a_chain_of_dependent_jobs_is_tied_by_its_checkpoints():
    jobs = [candidate(n, 1000 * n, 1000 * n + 900, 100 * n - 100, 100 * n, submit=0, saved=True) for n in (1, 2, 3)]

    assert links(*jobs) == {2: (1, LinkReason.CHECKPOINT), 3: (2, LinkReason.CHECKPOINT)}


def test_fine_tunes_of_one_base_checkpoint_are_not_tied():
    assert not links(*(candidate(n, 1000 * n, 1000 * n + 900, 50, submit=0, interrupted=True) for n in (1, 2, 3)))


def test_a_fresh_start_continues_only_a_run_that_had_no_checkpoint():
    again = candidate(2, 2000, 3000, submit=1500)

    assert links(candidate(1, 0, 1000, interrupted=True), again) == {2: (1, LinkReason.RESUBMISSION)}
    assert not links(candidate(1, 0, 1000, interrupted=True, saved=True), again)


def test_of_a_sweep_the_job_that_failed_is_the_one_continued():
    sweep = [candidate(1, 0, 900, interrupted=True, saved=True), candidate(2, 0, 1000, saved=True)]

    assert links(*sweep, candidate(3, 2000, 3000, resumed=80)) == {3: (1, LinkReason.CHECKPOINT)}


def test_jobs_that_run_side_by_side_are_never_one_run():
    assert not links(candidate(1, 0, 1000), candidate(2, 500, 2000, resumed=50), named=True)


def test_a_job_id_that_comes_round_again_is_no_requeue():
    assert not links(candidate(1, 0, 1000, job="7"), candidate(2, 10**7, 10**7 + 9, job="7"))


@given(st.lists(st.tuples(times, st.integers(0, 300), st.integers(0, 3), st.booleans()), max_size=12), times)
def test_chaining_from_any_time_on_gives_the_same_runs(rows, cut):
    jobs = [
        candidate(id, start, start + ran, 10 * resumed, 10 * resumed + 15, interrupted=broken)
        for id, (start, ran, resumed, broken) in enumerate(rows, 1)
    ]
    whole = link_attempts(jobs)
    earlier = [RunEnd(job, whole[job.attempt]) for job in jobs if job.start < cut]
    run_ends = [
        run_end for run_end in earlier if run_end.attempt.attempt not in {other.link.previous for other in earlier}
    ]

    assert link_attempts([job for job in jobs if job.start >= cut], run_ends).items() <= whole.items()
    previous = sorted(link.previous for link in whole.values() if link.previous)
    assert all(a != b for a, b in pairwise(previous))
