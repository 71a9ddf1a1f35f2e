"""The errors that either a program or a GPU can cause, and where each began. This module has no Django."""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from attribution.enums import EvidenceRole, SubDomain

# A KeyError, a missing file, a failed assertion or a full GPU is the same on any machine, so none of them is here.
GPU_ERROR_CAUSES = (
    *("cuda_illegal_access", "cuda_launch_failure", "cuda_library_failed", "cuda_contained", "cuda_unknown"),
    *("cuda_error", "gpu_kernel_fault", "amdgpu_page_fault", "hang_device_stalled"),
    *("unexpected_result", "replicas_differ", "suspected_corruption"),
)


class GpuError(NamedTuple):
    attempt: int
    time: float
    node: str
    gpu: str  # its index in the node, else its PCI address, else empty
    at_rank_0: bool
    owner: str
    signature: str  # equal for the same error of one owner's same job
    cause: str
    nodes_in_job: int
    gpus_per_node: int
    excused: bool = False  # a person has said that the GPU did not cause it
    follows_job: bool = False  # see `following_errors`


class Origin(NamedTuple):
    node: str
    gpu: str
    at_rank_0: bool


def is_gpu_error(diagnosis: Mapping[str, Any]) -> bool:
    undecided = (SubDomain.APPLICATION, SubDomain.AMBIGUOUS)
    return diagnosis["cause"] in GPU_ERROR_CAUSES and diagnosis["sub_domain"] in undecided


def origin_of(diagnosis: Mapping[str, Any], only_node: str | None, gpus_per_node: int | None) -> Origin | None:
    """None unless the error began in one process. `only_node` is the node of a job that had just one."""
    roots = [item for item in diagnosis["evidence"] if item["role"] == EvidenceRole.ROOT]
    nodes, ranks = diagnosis["nodes"] or ([only_node] if only_node else []), diagnosis["ranks"]
    if len(nodes) != 1 or len(ranks) > 1 or any(re.search("[-,]", item["ranks"]) for item in roots):
        return None
    devices = {item["device"] for item in roots if item["device"]}
    gpu = min(devices) if len(devices) == 1 else ""
    if ranks and gpus_per_node and gpus_per_node > 1 and not gpu.isdecimal():
        gpu = str(ranks[0] % gpus_per_node)
    is_alone = only_node is not None and gpus_per_node == 1
    return Origin(nodes[0], gpu, list(ranks) == [0] and not is_alone)


def owner_of(user: str, account: str) -> str:
    """All the jobs whose owner is not known count as one owner's."""
    return f"user {user}" if user else f"account {account}"


def signature_of(owner: str, job_name: str, cause: str) -> str:
    """Numbers in the job's name are left out, so `ablation-17` carries on from `ablation-16`."""
    return blake2b(repr((owner, re.sub(r"\d+", "", job_name), cause)).encode(), digest_size=10).hexdigest()
