"""What can be told of firstfault-agent without installing it, which .ci/check-install does."""

import tomllib
from datetime import UTC
from io import BytesIO
from pathlib import Path
from sys import modules

from attribution.ruleset import load_rules
from ingest.local_diagnosis import read_files
from ingest.readers.files import walk_stream

ROOT = Path(__file__).parents[2]


def test_it_has_the_servers_version_and_asks_for_libraries_as_the_server_does():
    server, agent = (tomllib.loads((ROOT / name / "pyproject.toml").read_text())["project"] for name in ("", "agent"))

    assert (agent["version"], agent["requires-python"]) == (server["version"], server["requires-python"])
    assert set(agent["dependencies"]) < set(server["dependencies"])


def test_a_file_whose_library_is_missing_is_skipped_and_the_rest_are_read(monkeypatch):
    monkeypatch.setitem(modules, "yaml", None)
    texts = {
        "topology.yaml": b"- topology: a\n  block:\n    blocks:\n      - {block: b1, nodes: gpu-1}\n",
        "slurm-7.out": b"KeyError: 'labels'\n",
    }

    files = (file for name, text in texts.items() for file in walk_stream(BytesIO(text), name))
    contents = read_files(files, load_rules(), UTC)

    assert contents.skipped == ["topology.yaml: reading it needs the package firstfault, not only firstfault-agent."]
    assert [output.file for output in contents.outputs] == ["slurm-7.out"]
