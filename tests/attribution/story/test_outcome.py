"""How a job ended, read from its output alone."""

import pytest

from tests.attribution.job import cited, diagnose_output, steps, traceback

CRASH = traceback("KeyError: 'labels'")
FULL_DISK = "OSError: [Errno 28] No space left on device"


def verdict(*lines):
    diagnosis = diagnose_output(*lines)
    return diagnosis.outcome, diagnosis.sub_domain


@pytest.mark.parametrize("last_words", ["Done", "Training complete!", "Job finished at Mon Mar  2 11:00:00 UTC 2026"])
def test_the_last_echo_of_a_script_does_not_hide_a_crash(last_words):
    assert verdict(steps(1, 40), CRASH, last_words) == ("failed", "application")


def test_a_crash_in_the_program_after_a_finished_training_is_a_failure():
    assert verdict(steps(1, 200), "Training finished", CRASH) == ("failed", "application")


@pytest.mark.parametrize("below", [0, 30, 31, 5000])
def test_the_number_of_lines_below_a_traceback_does_not_decide(below):
    assert verdict(steps(1, 40), CRASH, *["removing a temporary file"] * below) == ("failed", "application")


def test_a_traceback_that_training_outlived_is_demoted():
    diagnosis = diagnose_output(steps(1, 40), CRASH, steps(41, 200), "Training finished")

    assert (diagnosis.outcome, diagnosis.sub_domain) == ("completed", "none")
    assert cited(diagnosis, "python.exception").demoted_by == "survived"


@pytest.mark.parametrize(
    "aside",
    [
        "Exception in thread Thread-2:\n" + traceback(FULL_DISK, '"/lib/threading.py", line 9, in _bootstrap_inner'),
        "Exception ignored in atexit callback: <function close at 0x7f>\n" + traceback(FULL_DISK),
        traceback(FULL_DISK, '"/lib/multiprocessing/util.py", line 300, in _run_finalizers'),
    ],
)
def test_an_error_in_a_thread_or_at_exit_does_not_fail_a_job_that_finished(aside):
    assert verdict(steps(1, 200), "Training finished", aside) == ("completed", "none")


def test_a_shell_error_that_the_script_ran_past_is_not_blamed():
    diagnosis = diagnose_output("cp: error writing '/tmp/notes': No space left on device", steps(1, 40), CRASH)

    assert diagnosis.sub_domain == "application"
    assert diagnosis.evidence[0].text == "KeyError: 'labels'"


def test_a_shell_error_that_nothing_follows_ended_the_job():
    assert verdict("job.sh: line 7: torchrun: command not found") == ("failed", "application")


def test_a_counter_that_ran_to_its_total_is_a_success():
    assert verdict(steps(1, 200)) == ("completed", "none")


def test_closing_words_are_not_believed_when_the_counter_stopped_short():
    assert verdict(steps(1, 40), "Done") == ("unknown", "none")


def test_the_first_exception_of_a_chain_is_the_root():
    chain = traceback(FULL_DISK), "", "During handling of the above exception, another exception occurred:", ""

    assert verdict(*chain, traceback("RuntimeError: could not save")) == ("failed", "storage")


@pytest.mark.parametrize("name", ["binascii.Error", "StopIteration", "store.Gone"])
def test_an_exception_is_known_by_its_place_whatever_its_name(name):
    diagnosis = diagnose_output(traceback(f"{name}: Incorrect padding"))

    assert (diagnosis.outcome, diagnosis.sub_domain, diagnosis.evidence[0].line) == ("failed", "application", 4)


@pytest.mark.parametrize(
    ("line", "outcome", "sub_domain"),
    [
        ("=>> PBS: job killed: walltime 3641 exceeded limit 3600", "timeout", "scheduler"),
        ("=>> PBS: job killed: mem 9000100kb exceeded limit 8388608kb", "failed", "application"),
        ("TERM_RUNLIMIT: job killed after reaching LSF run time limit.", "timeout", "scheduler"),
        ("TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.", "failed", "application"),
        ("TERM_OWNER: job killed by owner.", "cancelled", "scheduler"),
        ("Successfully completed.", "completed", "none"),
        ("Exited with exit code 3.", "failed", "unattributed"),
        ("State: TIMEOUT (exit code 0)", "timeout", "scheduler"),
        ("State: COMPLETED (exit code 0)", "completed", "none"),
        ("submitit INFO (2026-03-02 11:00:00,123) - Job completed successfully", "completed", "none"),
    ],
)
def test_other_schedulers_and_launchers_say_how_it_ended(line, outcome, sub_domain):
    assert verdict(steps(1, 40), line) == (outcome, sub_domain)


def test_a_footer_that_reports_success_does_not_hide_a_crash():
    assert verdict(CRASH, "State: COMPLETED (exit code 0)") == ("failed", "application")


@pytest.mark.parametrize(
    "line",
    [
        "zsh: segmentation fault (core dumped)  ./solver input.dat",
        "job.sh: line 9: 4711 Segmentation fault      (core dumped) ./solver input.dat",
        "mpirun noticed that process rank 3 with PID 4711 on node cn-02 exited on signal 11 (Segmentation fault).",
        "terminate called after throwing an instance of 'std::out_of_range'\n  what():  vector::_M_range_check",
        "forrtl: severe (29): file not found, unit 10, file /work/input.dat",
    ],
)
def test_a_program_that_is_not_python_can_crash_too(line):
    diagnosis = diagnose_output("reading the mesh", line, "Done")

    assert (diagnosis.outcome, diagnosis.evidence[0].role, diagnosis.suspect_nodes) == ("failed", "root", ())


def test_a_file_that_several_runs_appended_to_is_about_the_last():
    def notice(day, why):
        return f"slurmstepd: error: *** JOB 4242 ON gpu-1 CANCELLED AT 2026-03-0{day}T11:00:00 DUE TO {why} ***"

    assert verdict(CRASH, notice(2, "JOB REQUEUE"), steps(1, 40), notice(3, "TIME LIMIT")) == ("timeout", "scheduler")


def test_with_no_root_the_lines_that_look_like_errors_are_shown(job):
    diagnosis = job.on("gpu-[1-2]").writes("planner: could not settle on a schedule").diagnose()

    assert diagnosis.suspect_nodes == ()
    assert "could not settle" in diagnosis.evidence[0].text
