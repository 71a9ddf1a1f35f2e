"""Four-process gloo jobs with the probe, against a real server."""

import os
import socket
import subprocess

import pytest

from tests.probe.conftest import ROOT
from tests.services.site import free_port, wait_for

pytestmark = pytest.mark.torch

SOON = {"stall_seconds": 4}


def test_a_rank_that_hangs_is_named_and_the_incident_closes_when_it_goes_on(job):
    job.start(fault="hang", culprit=2, probe_options=SOON)

    diagnosis = job.blamed("hang_not_entered")

    assert (diagnosis["ranks"], diagnosis["nodes"]) == ([2], job.nodes[1:])
    assert "it had ended step 11 and not begun the next" in diagnosis["evidence"][0]["text"]
    (job.folder / "go-on").touch()
    job.attempt(lambda attempt, answer: answer["sub_domain"] == "none" and attempt["incident"] is None)


def test_a_rank_in_another_collective_is_named(job):
    job.start(fault="mismatch", culprit=3, probe_options=SOON)

    diagnosis = job.blamed("collective_mismatch")

    assert (diagnosis["sub_domain"], diagnosis["ranks"]) == ("application", [3])
    assert "ran barrier where the others ran all_reduce" in diagnosis["summary"]


def test_a_killed_rank_is_named(job):
    job.start(fault="kill", culprit=1, probe_options=SOON)

    diagnosis = job.blamed("hang_dead_process")

    assert (diagnosis["ranks"], diagnosis["nodes"]) == ([1], job.nodes[:1])


def test_a_frozen_rank_is_named_and_does_not_silence_its_neighbour(job):
    job.start(fault="freeze", culprit=0, probe_options=SOON)

    assert job.blamed("hang_dead_process")["ranks"] == [0]


def test_a_rank_that_only_waits_for_its_partner_is_not_blamed(job):
    job.start("train_in_pairs", culprit=3)

    assert job.blamed("hang_not_entered")["ranks"] == [3]


def test_the_prolog_leaves_the_jobs_token_for_its_owner_alone(job, site):
    told = {**site.env, "FIRSTFAULT_CLUSTER": "alpha"}
    lines = [f"FIRSTFAULT_{name}={told[f'FIRSTFAULT_{name}']}\n" for name in ("SERVER", "CLUSTER", "TOKEN")]
    (job.folder / "collect.env").write_text("".join(lines) + "OPTIONS=--since 30d\n")
    env = {"SLURM_JOB_ID": job.id, "SLURM_JOB_UID": str(os.getuid())}
    env |= {"FIRSTFAULT_SETTINGS": job.folder / "collect.env", "FIRSTFAULT_PROBE_TOKENS": job.folder / "tokens"}

    subprocess.run([ROOT / "deploy/slurm/probe-prolog.sh"], env=env, check=True)

    left = job.folder / "tokens" / job.id
    assert (left.read_text().strip(), left.stat().st_mode & 0o777) == (job.token, 0o400)


def test_a_straggler_is_named(job):
    job.start(fault="slow", culprit=2)

    diagnosis = job.blamed("straggler")

    assert (diagnosis["ranks"], diagnosis["slow_ranks"], diagnosis["suspect_nodes"]) == ([2], [2], [])


def test_a_flipped_bit_on_rank_0_is_put_down_to_rank_0(job):
    job.start(fault="flip", culprit=0, steps=45)

    diagnosis = job.blamed("suspected_corruption")

    assert (diagnosis["ranks"], diagnosis["nodes"], diagnosis["suspect_nodes"]) == ([0], job.nodes[:1], [])
    assert "step-10 (step 10)" in diagnosis["action"]


def test_a_wrong_gradient_is_seen_before_it_is_reduced(job):
    job.start(fault="gradient", culprit=1, steps=2, probe_options={"gradients_every": 1, "hash_every": 1})

    diagnosis = job.blamed("suspected_corruption")

    assert (diagnosis["ranks"], "at step 1: its gradient" in diagnosis["summary"]) == ([1], True)


def test_a_healthy_run_raises_no_alarm(job, site):
    job.start(steps=80)

    assert [result.get("step") for result in job.results()] == [80] * 4
    wait_for(lambda: job.status()["good_checkpoint"] == {"step": 80, "name": "step-80"})
    assert not job.status()["corruption"]
    assert site.api.get("/api/v1/attempts/", params={"job": job.id}).json()["results"] == []
    assert "probe could not" not in job.logs()


def test_a_drain_makes_all_ranks_save_at_the_same_step(job, site):
    site.wait_until("done", site.upload({"nodes.csv": f"node,gpus\n{job.nodes[1]},8\n"}))
    job.start()
    wait_for(lambda: len(list(job.folder.glob("training-*"))) == 4)

    drain = {"cluster": "alpha", "node": job.nodes[1], "kind": "drain", "reason": "A fan"}
    assert (answer := site.api.post("/api/v1/actions/", json=drain)).is_success, answer.text

    first, *others = job.results()
    assert others == [first] * 3
    assert first["step"] >= 12


@pytest.mark.parametrize("server", ["down", "mute", "unset"])
def test_training_goes_on_without_a_server(job, server):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # it never accepts, let alone answers
        port = mute.getsockname()[1] if server == "mute" else free_port()
        job.start(steps=12, env={"FIRSTFAULT_SERVER": "" if server == "unset" else f"http://127.0.0.1:{port}"})

        results = job.results()

    assert results == [{"step": 12, "weights": results[0]["weights"]}] * 4
    assert "Traceback" not in job.logs()
    assert server == "mute" or "Training goes on" in job.logs()


def test_the_checks_see_any_one_bit_and_leave_random_numbers_and_fp16_gradients_alone(job):
    job.start("properties")

    found = job.results()[0]

    assert (found["unseen"], found["random_kept"], found["measured"]) == ([], True, [1, 0])
    assert found["canaries"][0] == found["canaries"][1] != found["canaries"][2]


def test_counters_and_the_stuck_entries_survive_a_fake_group_and_a_host_that_runs_ahead(job):
    job.start("recording")

    found = job.results()[0]

    assert (found["counted"], found["served"]) == (["0"], ["gloo:all_reduce"])
    assert {98, 100, 499, 501, 1998, 1999} <= set(found["kept"])
    assert len(found["kept"]) < 50


def test_a_steps_size_follows_its_batch_and_is_unknown_inside_compiled_code(job):
    job.start("sizing")

    assert job.results()[0] == [8, 16, 32, 0, 0, 0]
