import gzip
import json
import os
import subprocess
import sys

import pytest

from tests.ingest.site_rules import FILES, write_rules
from tests.webapp.cli.running import folder_of, run
from tests.webapp.pages.evidence import ROOT_LINE, lost_gpu, traceback


@pytest.fixture
def evidence(tmp_path):
    return folder_of(lost_gpu(), tmp_path / "evidence")


def attempts(*words, **options):
    return json.loads(run("diagnose", *words, "--format", "json", **options).stdout)["attempts"]


def test_the_text_gives_the_verdict_the_place_the_action_and_the_chain(evidence):
    text = run("diagnose", evidence).stdout

    assert text.startswith("Job 4242 (failed): hardware\n")
    for part in ("Where          gpu-02", "Drain gpu-02", f"syslog/messages:{ROOT_LINE}", "Symptoms that followed"):
        assert part in text


def test_a_file_that_names_no_job_gets_a_plain_heading(tmp_path):
    folder = folder_of({"job.log": traceback("KeyError: 'x'")}, tmp_path / "evidence")

    assert run("diagnose", folder / "job.log").stdout.startswith("The job (")


def test_the_json_has_the_documented_fields(evidence):
    (attempt,) = attempts(evidence)

    fields = "job attempt outcome sub_domain cause confidence summary action nodes ranks component suspect_nodes"
    assert {*fields.split(), "slow_ranks", "alternatives", "evidence", "coverage", "ruleset"} <= set(attempt)
    root = {"role": "root", "symptom": "xid.79", "file": "syslog/messages", "line": ROOT_LINE, "node": "gpu-02"}
    assert (root | {"time": "2026-03-02T11:48:10Z", "count": 1}).items() <= attempt["evidence"][0].items()


def test_markdown_is_offered(evidence):
    assert run("diagnose", evidence, "--format", "markdown").stdout.startswith("## Job 4242")


def test_compressed_standard_input_is_read():
    (attempt,) = attempts("-", input=gzip.compress(traceback("KeyError: 'x'").encode()))

    assert (attempt["sub_domain"], attempt["ranks"]) == ("application", [3])


def test_a_job_is_chosen_and_a_sites_rules_apply(tmp_path):
    (attempt,) = attempts(folder_of(FILES, tmp_path / "files"), "--job", 1, "--rules", write_rules(tmp_path))

    assert (attempt["job"], attempt["sub_domain"]) == ("1", "storage")


def test_a_bad_file_is_named_with_its_cause_and_stops_no_other(evidence):
    (evidence / "empty.out").touch()
    (evidence / "core").write_bytes(b"\x7fELF" + bytes(4000))

    result = run("diagnose", evidence, evidence / "missing.out")

    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Job 4242 (failed): hardware")
    assert "Skipped empty.out: it is empty." in result.stderr
    assert "Skipped core: " in result.stderr
    assert "Skipped missing.out: " in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--job", "7"], "No record of job 7. The files hold 4242."),
        (["--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (["--rules", "nowhere"], "nowhere"),
    ],
)
def test_a_bad_option_is_explained(evidence, words, message):
    result = run("diagnose", evidence, *words)

    assert result.exit_code != 0
    assert message in result.stderr


def diagnose_after(setup, evidence, **streams):
    code = f"import sys; {setup}; from webapp.cli.main import main; main(sys.argv[1:])"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TERM": "xterm"}
    return subprocess.run([sys.executable, "-c", code, "diagnose", evidence], env=environment, check=True, **streams)


def test_it_needs_no_django(evidence):
    done = diagnose_after("sys.modules['django'] = None", evidence, stdout=subprocess.PIPE)

    assert b"hardware" in done.stdout


def test_a_terminal_is_shown_progress_once_there_is_a_wait(evidence):
    terminal, ours = os.openpty()
    setup = "import webapp.cli.diagnose as bar; bar.PROGRESS_DELAY_SECONDS = 0"
    diagnose_after(setup, evidence / "syslog", stdout=subprocess.PIPE, stderr=ours)
    os.close(ours)

    with os.fdopen(terminal, "rb", buffering=0) as shown:
        assert b"messages" in shown.read(65536)


@pytest.mark.parametrize(
    ("output", "outcome", "status"),
    [
        ("[after training is done]", "completed", 0),
        ("srun: error: Node failure on gpu-02", "failed", 10),
        ("Loading the data", "failed", 11),
        (traceback("KeyError: 'x'"), "failed", 12),
        ("\n".join(f"step {step}/9 | loss {'nan' if step > 4 else 2}" for step in range(1, 10)), "completed", 12),
    ],
    ids=["success", "lost node", "unknown", "bug", "NaN"],
)
def test_a_script_can_ask_for_the_advice_as_the_exit_status(output, outcome, status):
    words = "diagnose", "-", "--outcome", outcome

    assert [run(*words, *flag, input=output).exit_code for flag in ([], ["--exit-status"])] == [0, status]
