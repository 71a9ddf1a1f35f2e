"""How fast a real `firstfault serve` takes and imports OTLP, from one sender.

Run it from the checkout, as `python -m benchmarks.otlp_rates`. The rates are for each second of the server's CPU.
"""

import gzip
import tempfile
from pathlib import Path

from benchmarks.heartbeats import cpu_seconds
from tests.ingest.otlp.exports import JSON, OTLP, PROTOBUF, encoded, logs, metric, metrics, record
from tests.services.site import Site, wait_for

BATCHES, LINES, NODES, GPUS = 10, 4096, 16, 8
USED = ("GPU_TEMP", "POWER_USAGE", "GPU_UTIL", "SM_CLOCK", "FB_USED", "PCIE_REPLAY_COUNTER", "ECC_DBE_VOL_TOTAL")
UNUSED = 20
HALF_AN_HOUR = 60  # scrapes


def output(job, batch):
    file, lines = {"log.file.path": f"/scratch/slurm-{job}.out"}, range(batch * LINES, (batch + 1) * LINES)
    records = (record(f"step {n} | loss {9 / (n + 1):.4f} | lr 3.0e-04", None, file, seen=n / 100) for n in lines)
    return logs({"host.name": "login"}, *records)


def scrapes(numbers):
    names = [*(f"DCGM_FI_DEV_{name}" for name in USED), *(f"DCGM_FI_PROF_OTHER_{n}" for n in range(UNUSED))]
    samples = {10 + 30 * number: 7 for number in numbers}
    sent = [
        metric(name, samples, {"gpu": str(gpu), "modelName": "NVIDIA H100"})
        for name in (names if len(samples) == 1 else names[: len(USED)])
        for gpu in range(GPUS)
    ]
    groups = (metrics({"host.name": f"gpu-{node:03}"}, *sent)["resourceMetrics"][0] for node in range(NODES))
    return {"resourceMetrics": list(groups)}


def cost(site, server, signal, documents, encoding):
    """The CPU seconds until all of them are imported."""
    bodies, before = [gzip.compress(encoded(one, encoding), 1) for one in documents], cpu_seconds(server)
    for body in bodies:
        headers = {"Content-Type": encoding, "Content-Encoding": "gzip"}
        site.api.post(f"{OTLP}/v1/{signal}", content=body, headers=headers).raise_for_status()
    wait_for(lambda: not any(feed["unfiled_bytes"] for feed in site.api.get("/api/v1/feeds/").json()["results"]))
    return cpu_seconds(server) - before


def measure(site):
    server = site.serve()
    site.api.post("/api/v1/clusters/", json={"name": "alpha"}).raise_for_status()
    cost(site, server, "logs", [output(1, 0)], PROTOBUF)  # compiles the rules
    for job, encoding in enumerate((PROTOBUF, JSON), 2):
        seconds = cost(site, server, "logs", (output(job, batch) for batch in range(BATCHES)), encoding)
        print(f"Job output as {encoding}: {BATCHES * LINES / seconds:,.0f} lines a second")
    cost(site, server, "metrics", [scrapes(range(HALF_AN_HOUR))], PROTOBUF)
    seconds = cost(site, server, "metrics", (scrapes([HALF_AN_HOUR + n]) for n in range(BATCHES)), PROTOBUF)
    size = f"{GPUS * (len(USED) + UNUSED)} points, {GPUS * len(USED)} of them kept"
    print(f"Metrics: {BATCHES * NODES / seconds:,.0f} scrapes of a node a second ({size})")


def main():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        del site.env["FIRSTFAULT_LEASE_SECONDS"]
        try:
            measure(site)
        finally:
            site.close()


if __name__ == "__main__":
    main()
