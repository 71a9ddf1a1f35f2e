"""How long a swap to a spare takes, in real jobs on gloo. Run it with a Python that has the probe and its extra.

Each job has three replicas and a spare for each fault. A stand-in server takes the supervisor's reports.
A swap lasts from detection until the failed step has been taken again and committed by three replicas.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

EXAMPLE = Path(__file__).parents[1] / "probe/examples/swap_to_a_spare.py"
REPLICAS, STEPS_BETWEEN = 3, 4
FAULTS = ("kill", "hang", "flip")
SIZES = {"small": (512, 4), "large": (2048, 6)}  # width and layers


class StandIn(BaseHTTPRequestHandler):
    swaps = []

    def do_POST(self):
        self.swaps += json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("swaps", [])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


def run(size, faults, steps, hang_seconds):
    """The final weights, and for each fault the seconds to detect it and to swap."""
    StandIn.swaps.clear()
    width, layers = SIZES[size]
    limits = f"--host 127.0.0.1 --replicas {REPLICAS} --spares {len(faults)} --hang-seconds {hang_seconds}"
    job = f"--processes {REPLICAS + len(faults)} --steps {steps} --width {width} --layers {layers}".split()
    # Spares are taken in order, so each of these processes has a rank by its step.
    job += [f"--fault={process}:{kind}:{STEPS_BETWEEN * (process + 1)}" for process, kind in enumerate(faults)]
    command = [sys.executable, "-m", "firstfault_probe.spares", *limits.split(), "--", sys.executable, EXAMPLE, *job]
    ran = subprocess.run(command, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(ran.stderr)
    began = map(float, re.findall(r"meets its fault at ([\d.]+\d)", ran.stdout))
    times = [
        (swap["resumed_at"] - swap["swap_seconds"] - fault, swap["swap_seconds"])
        for fault, swap in zip(began, StandIn.swaps, strict=True)
    ]
    return re.findall(r"the weights (\w+)", ran.stdout), times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="of each fault")
    parser.add_argument("--hang-seconds", type=float, default=5)
    parser.add_argument("--size", choices=SIZES, action="append")
    options = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(FIRSTFAULT_SERVER=f"http://127.0.0.1:{server.server_port}", FIRSTFAULT_PROBE_TOKEN="benchmark")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    faults = FAULTS * options.repeats
    steps = STEPS_BETWEEN * (len(faults) + 1)
    for size in options.size or SIZES:
        width, layers = SIZES[size]
        undisturbed, _ = run(size, (), steps, options.hang_seconds)
        weights, times = run(size, faults, steps, options.hang_seconds)
        if weights != undisturbed or len(set(weights)) != 1:
            raise SystemExit(f"The weights differ: {weights} after the faults, and {undisturbed} without.")
        parameters = layers * width * (width + 1) + 36 * width + 1
        print(f"{parameters:,} parameters, {12 * parameters / 1e6:.0f} MB with Adam's state. The weights are equal.")
        for place, kind in enumerate(FAULTS):
            detect, swap = zip(*times[place :: len(FAULTS)], strict=True)
            print(f"  {kind}: {median(detect):.2f} s to detect, {median(swap):.2f} s to swap (at most {max(swap):.2f})")


if __name__ == "__main__":
    main()
