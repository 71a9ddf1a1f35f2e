import subprocess
import sys

import pytest
from click.testing import CliRunner

from webapp.cli.main import main

THERE = ["--server", "https://firstfault.example.org", "--cluster", "eu"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["slurm", *THERE], "firstfault token create slurm --role ingest --cluster eu"),
        (["slurm", *THERE, "--since", "last month"], "neither an age such as 12h or 30d"),
        (["slurm", *THERE, "--since", "2999-01-01"], "lies in the future"),
        (["slurm", *THERE, "--log-glob", "logs/*.log"], "Put %j or %A in it"),
        (["slurm", *THERE, "--check-before-return", sys.executable], "needs --allow-actions"),
        (["node", "--server", "firstfault:8000", "--cluster", "eu"], "Give an address such as"),
        (["node", *THERE, "--node", "a b"], "is not a host's name"),
    ],
)
def test_a_wrong_start_says_what_to_change(words, message):
    result = CliRunner().invoke(main, ["collect", *words], env={"FIRSTFAULT_TOKEN": None})

    assert (result.exit_code != 0, message in " ".join(result.output.split())) == (True, True)


def test_the_node_and_slurm_collectors_load_no_django_and_no_scipy():
    code = (
        "import sys, webapp.cli.main, webapp.cli.collect\n"
        "import ingest.collectors.node, ingest.collectors.slurm.collector, ingest.collectors.slurm.nodes\n"
        "print(*sys.modules)"
    )

    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {"django", "celery", "scipy", "kubernetes"} & set(loaded) == set()
