"""A table of more rows than are kept as objects."""

import tracemalloc

from ingest.readers.jobs.records import BATCH_SIZE
from tests.ingest.readers.given import read, utc

HEADER = "JobID|State|Submit|Start|NodeList\n"


def rows(jobs, start="10:00:00.25"):
    return "".join(f"{job}|FAILED|2026-03-02T09:00:00|2026-03-02T{start}|n[1-{job % 3 + 1}]\n" for job in jobs)


def test_it_gives_what_its_rows_give_one_by_one_as_often_as_it_is_asked():
    jobs = range(1, 2 * BATCH_SIZE + 2)
    attempts = read(HEADER + rows(jobs)).attempts

    assert [attempt.job for attempt in attempts] == list(map(str, jobs))
    assert list(attempts) == [attempts[index] for index in range(len(attempts))]
    for job in (1, BATCH_SIZE, BATCH_SIZE + 1, jobs[-1]):
        assert (attempts[job - 1],) == read(HEADER + "\n" * (job - 1) + rows([job])).attempts


def test_a_step_and_a_restart_find_their_job_far_above():
    text = HEADER + rows(range(1, 3 * BATCH_SIZE)) + "1.0|OUT_OF_MEMORY|||\n" + rows([2], start="11:00:00")

    first, *_, restarted = read(text).attempts

    assert [step.state for step in first.steps] == ["OUT_OF_MEMORY"]
    assert (restarted.submit, restarted.start) == (None, utc("2026-03-02T11:00:00"))


def test_it_takes_a_fraction_of_the_memory_of_its_attempts():
    text = HEADER + rows(range(20 * BATCH_SIZE))
    read(HEADER + rows([1, 2, 3]))
    tracemalloc.start()
    try:
        attempts = read(text).attempts
        packed, _ = tracemalloc.get_traced_memory()
        objects = list(attempts)
        both, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert len(objects) == 20 * BATCH_SIZE
    assert packed < both / 4
