"""What a file says about a node's driver, firmware, kernel and GPU model, spelled alike whichever tool told it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from enum import StrEnum

from msgspec import Struct

from attribution.masking import sanitize

MAX_VALUE_LENGTH = 100


class VersionKind(StrEnum):
    DRIVER = "driver"
    FIRMWARE = "firmware"  # the GPUs' VBIOS
    KERNEL = "kernel"
    GPU_MODEL = "gpu_model"


KIND_NAMES: Mapping[str, str] = {
    VersionKind.DRIVER: "Driver",
    VersionKind.FIRMWARE: "GPU firmware",
    VersionKind.KERNEL: "Kernel",
    VersionKind.GPU_MODEL: "GPU model",
}
_SHAPES: Mapping[str, re.Pattern[str]] = {
    VersionKind.DRIVER: re.compile(r"\d+(?:\.\d+)*[\w.+~-]*", re.ASCII),
    VersionKind.FIRMWARE: re.compile(r"(?=.*\d)\w[\w .+~-]*", re.ASCII),
    VersionKind.KERNEL: re.compile(r"\d+\.\d+[\w.+~-]*", re.ASCII),
    VersionKind.GPU_MODEL: re.compile(r"(?=.*\d)\w[\w .()/+]*", re.ASCII),
}
# Kubernetes adds these to a model's name when its GPUs are shared out.
_MODEL_EXTRAS = re.compile(r"^(?:NVIDIA|TESLA) | SHARED$| MIG \d.*")

# In lower case, as dcgm-exporter and kube-state-metrics write them.
_METRIC_LABELS: Mapping[str, VersionKind] = {
    "dcgm_fi_driver_version": VersionKind.DRIVER,
    "label_nvidia_com_cuda_driver_version_full": VersionKind.DRIVER,
    "dcgm_fi_dev_vbios_version": VersionKind.FIRMWARE,
    "kernel_version": VersionKind.KERNEL,
    "modelname": VersionKind.GPU_MODEL,
    "dcgm_fi_dev_name": VersionKind.GPU_MODEL,
    "label_nvidia_com_gpu_product": VersionKind.GPU_MODEL,
}
_UNAME_METRIC = "node_uname_info"


class VersionRecord(Struct, frozen=True, gc=False):
    """A node had this value at one time."""

    node: str
    kind: str  # a VersionKind
    value: str
    time: datetime | None = None  # None: when the file was sent
    is_vague: bool = False  # a site's own word for a model, or a log line with no date; it counts if nothing else tells


def spelled(kind: str, text: str) -> str:
    """The value as it is stored, or an empty string if the text is no such value."""
    value = " ".join(text[: 2 * MAX_VALUE_LENGTH].split())
    if sanitize(value) != value:
        return ""
    if kind == VersionKind.GPU_MODEL:
        value = _MODEL_EXTRAS.sub("", " ".join(re.split(r"[-_ ]+", value.upper())))
    elif kind == VersionKind.FIRMWARE:
        value = value.upper()
    return value if len(value) <= MAX_VALUE_LENGTH and _SHAPES[kind].fullmatch(value) else ""


def version_records(
    node: str | None, given: Mapping[str, str], time: datetime | None = None, *, is_vague: bool = False
) -> Iterator[VersionRecord]:
    """A record for each key of `given` that is a kind of version, and has a value of that kind."""
    for kind in VersionKind if node else ():
        if node and kind in given and (value := spelled(kind, given[kind])):
            yield VersionRecord(node, kind.value, value, time, is_vague)


def versions_in_series(series: Iterable[tuple[str | None, str, Mapping[str, str], float, float]]) -> set[VersionRecord]:
    """Each series is a node, a name, labels, and the times of its first and last sample."""
    times: dict[tuple[str | None, str, str], list[float]] = defaultdict(list)
    for node, name, labels, *ends in series:
        for label, value in labels.items():
            is_release = (name, label) == (_UNAME_METRIC, "release")
            if kind := VersionKind.KERNEL if is_release else _METRIC_LABELS.get(label.lower()):
                times[node, kind, value] += ends
    return {
        record
        for (node, kind, value), seen in times.items()
        for time in (min(seen), max(seen))
        for record in version_records(node, {kind: value}, datetime.fromtimestamp(time, UTC))
    }


def kubernetes_versions(labels: Mapping[str, str], kernel: str) -> dict[str, str]:
    """From `kernelVersion` and the labels of GPU feature discovery, whose older releases split the driver's."""
    parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    return {
        VersionKind.DRIVER: labels.get("nvidia.com/cuda.driver-version.full") or ".".join(filter(None, parts)),
        VersionKind.KERNEL: kernel,
        VersionKind.GPU_MODEL: labels.get("nvidia.com/gpu.product", ""),
    }
