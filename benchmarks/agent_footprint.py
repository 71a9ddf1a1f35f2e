"""What firstfault-agent costs a quiet node: disk, memory and CPU. Run it as `python -m benchmarks.agent_footprint`.

It installs the agent into a new environment, and runs `collect node` at its defaults against a real server. The
journal is empty but journalctl is real, and nvidia-smi is a stand-in for eight GPUs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from ingest.collectors.node import QUERY_SECONDS
from tests.ingest.node_files import gpu_report
from tests.services.site import Site, wait_for

CHECKOUT = Path(__file__).parents[1]
MAX_DISK_MB, MAX_MEMORY_MB, MAX_CORE_PERCENT = 30, 40, 0.5


def install(folder):
    """Returns the megabytes that the environment takes, with its bytecode."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "--quiet", "--disable-pip-version-check"]
    pinned = ["--constraint", CHECKOUT / "requirements.txt"]
    subprocess.run([*pip, "install", *pinned, CHECKOUT / "agent"], env=without_checkout(os.environ), check=True)
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*")) / 1e6


def without_checkout(env):
    return {name: value for name, value in env.items() if name != "PYTHONPATH"}


def write_programs(folder):
    reports = [gpu_report(datetime.now(UTC), f"GPU-{number}", pci=f"{number}8") for number in range(1, 9)]
    (folder / "gpus.txt").write_text(reports[0] + "".join(one[one.index("\nGPU 0") :] for one in reports[1:]))
    (folder / "journal").mkdir()
    scripts = {
        "nvidia-smi": f"exec cat {folder}/gpus.txt",
        "journalctl": f'exec {shutil.which("journalctl")} --directory {folder}/journal "$@" 2>/dev/null',
    }
    for name, script in scripts.items():
        (folder / "env/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "env/bin" / name).chmod(0o755)


def cpu_seconds(pid):
    """Its own, and that of the programs which it has run."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as scratch, closing(Site(folder := Path(scratch))) as site:
        disk = install(folder / "env")
        write_programs(folder)
        site.serve()
        token = site.run("token", "create", "node", "--role", "ingest", "--cluster", "alpha").stdout.strip()
        site.env = {"PATH": f"{folder}/env/bin:/usr/bin:/bin", "HOME": scratch, "FIRSTFAULT_TOKEN": token}
        options = ["--server", site.link[2], "--cluster", "alpha", "--node", "gpu-01", "--kernel-log", "journal"]
        collector = site.start(folder / "env/bin/firstfault", "collect", "node", *options, cwd=folder)
        wait_for(lambda: len(site.api.get("/api/v1/gpus/").json()["results"]) == 8)
        start_up = cpu_seconds(collector.pid)
        time.sleep(seconds)
        quiet, memory = (cpu_seconds(collector.pid) - start_up) / seconds, peak_megabytes(collector.pid)
        assert "ERROR" not in site.log.read_text(), site.log.read_text()
    # The start includes one query of the GPUs, so it is more than each later query can cost.
    rows = [
        ("MB on disk", MAX_DISK_MB, disk),
        ("MB of memory, at the peak", MAX_MEMORY_MB, memory),
        ("% of a core, between queries of the GPUs", MAX_CORE_PERCENT, 100 * quiet),
        ("% of a core, with a whole start for each query", MAX_CORE_PERCENT, 100 * (quiet + start_up / QUERY_SECONDS)),
    ]
    print("| What | Aim | Measured |\n|---|--:|--:|")
    print(*(f"| {what} | {aim} | {measured:.3g} |" for what, aim, measured in rows), sep="\n")
    sys.exit(any(measured >= aim for _, aim, measured in rows))


if __name__ == "__main__":
    main()
