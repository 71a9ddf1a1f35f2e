"""Real jobs with spares, against a real server."""

import re
import subprocess

import pytest

from tests.probe.conftest import ROOT
from tests.services.site import wait_for

pytestmark = pytest.mark.torch


def run(python, site, spares, *faults, steps=12, job=""):
    """The limits are long enough for a loaded machine. Only a real death or hang waits them out."""
    env = site.env | {"GLOO_SOCKET_IFNAME": "lo"}
    if job:
        answer = site.api.post("/api/v1/clusters/alpha/probe-tokens/", json={"job": job})
        env["FIRSTFAULT_PROBE_TOKEN"] = answer.raise_for_status().json()["token"]
    limits = f"--host 127.0.0.1 --replicas 3 --spares {spares} --dead-seconds 6 --hang-seconds 8".split()
    example = [ROOT / "probe/examples/swap_to_a_spare.py", f"--processes={3 + spares}", f"--steps={steps}"]
    command = [python, "-m", "firstfault_probe.spares", *limits, "--", python, *example]
    command += [f"--fault={fault}" for fault in faults]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)


def weights(ran):
    return re.findall(r"the weights (\w+)", ran.stdout)


@pytest.fixture(scope="module")
def undisturbed(python, site):
    ran = run(python, site, 0)
    assert (ran.returncode, len(weights(ran)), len(set(weights(ran)))) == (0, 3, 1), ran.stdout
    return weights(ran)


def test_a_job_that_loses_four_replicas_ends_with_the_weights_of_an_undisturbed_one(python, site, undisturbed):
    ran = run(python, site, 4, "0:kill:3", "1:hang:5", "2:flip:7", "3:gradient:9", job="900")

    assert (ran.returncode, weights(ran)) == (0, undisturbed), ran.stdout

    def swaps():
        incidents = site.api.get("/api/v1/incidents/", params={"cluster": "alpha"}).json()["results"]
        tickets = [site.api.get(f"/api/v1/incidents/{one['id']}/").json() for one in incidents if one["kind"] == "swap"]
        found = sorted((s["step"], s["node"], s["cause"], s["spares"]) for one in tickets for s in one["swaps"])
        return len(found) == 4 and found

    assert wait_for(swaps) == [
        (3, "node-1", "died", "node-4"),
        (5, "node-2", "hung", "node-5"),
        (7, "node-3", "corrupted", "node-6"),
        (9, "node-4", "corrupted", "node-7"),
    ]


def test_with_no_spare_left_the_job_fails_and_the_others_keep_the_last_good_weights(python, site, undisturbed):
    ran = run(python, site, 0, "1:flip:13", steps=20)

    assert (ran.returncode, weights(ran)) == (1, undisturbed[:2]), ran.stdout
    assert "Rank 1 on node-2 computed a wrong result at step 13, and no spare is left. Training has" in ran.stdout
