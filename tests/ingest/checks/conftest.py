import os

import pytest

from tests.ingest.checks.stand_ins import StandIns


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """The only programs in PATH are the stand-ins that a test makes. This node is gpu-01, with two GPUs."""
    for name in [name for name in os.environ if name.startswith(("SLURM", "FIRSTFAULT_SERVER"))]:
        monkeypatch.delenv(name)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("SLURMD_NODENAME", "gpu-01")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return StandIns(tmp_path / "bin")
