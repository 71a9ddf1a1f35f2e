"""The speeds that `dcgmi diag` reports with -j or -v. It passes a GPU whatever they are, unless limits are set."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attribution.evidence import RuleMatch
from ingest.readers.health.check import MEASURED, finding

# By their words without spaces, since the table breaks its lines anywhere. Latency and power differ by slot and load.
SPEEDS = {
    "GPUtoHostbandwidth:": ("bandwidth from GPU to host", "GB/s"),
    "HosttoGPUbandwidth:": ("bandwidth from host to GPU", "GB/s"),
    "bidirectionalbandwidth:": ("bandwidth between host and GPU", "GB/s"),
    "calculatedatapproximately": ("matrix multiplication", "gigaflops"),
    "relativestresslevel": ("targeted stress", "points"),
}
SPEED = re.compile(rf"(?:GPU(\d{{1,3}}))?({'|'.join(SPEEDS)})(\d{{1,12}}(?:\.\d{{1,6}})?)")
DEVICE_ID = re.compile(r"\b[0-9a-f]{4}\b")


class GpuRemark(NamedTuple):
    gpu: str
    text: str
    line: int | None


def slowest_gpus(tool: str, remarks: Sequence[GpuRemark], device_ids: str) -> Iterator[RuleMatch]:
    """One finding for each speed, from the slowest GPU. `device_ids` is any text that holds the GPUs' PCI ids."""
    found = [
        (words, float(value), gpu or remark.gpu, remark.line or 0)
        for remark in remarks
        for gpu, words, value in SPEED.findall("".join(remark.text.split()))
    ]
    models = " and ".join(sorted(set(DEVICE_ID.findall(device_ids.lower()))))
    for words, (name, unit) in SPEEDS.items():
        if own := [speed[1:] for speed in found if speed[0] == words]:
            (value, gpu, line), count = min(own), len({gpu for _, gpu, _ in own})
            setup = f"the slowest of {count} GPUs" if count > 1 else "one GPU"
            yield finding(
                tool,
                MEASURED,
                line or None,
                f"{f'GPU {gpu}' if gpu else 'A GPU'} reached {value:.12g} {unit} in the test of {name}.",
                test=f"dcgmi diag's test of {name}",
                setup=setup + f" with device id {models}" * bool(models),
                unit=unit,
                value=f"{value:.12g}",
                device=gpu,
            )
