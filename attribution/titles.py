"""What people read in place of the values in a diagnosis. Programs read the values, which keep their names."""

import re

from attribution.diagnosis import MISSING, PARTIAL, PRESENT
from attribution.enums import Confidence, EvidenceRole, Outcome, SubDomain

UNNAMED_CAUSE = "other"  # of an override that gives only a sub-domain

_SUB_DOMAIN_NAMES: dict[str, str] = {SubDomain.NONE: "No fault"}
_OUTCOME_NAMES: dict[str, str] = {Outcome.TIMEOUT: "Timed out", Outcome.UNKNOWN: "Outcome unknown"}
_ROLE_NAMES: dict[str, str] = {
    EvidenceRole.ROOT: "Root cause",
    EvidenceRole.SYMPTOM: "Symptom",
    EvidenceRole.CONTEXT: "Set aside",
}
_CONFIDENCE_MEANINGS: dict[str, str] = {
    Confidence.HIGH: "the evidence shows this clearly",
    Confidence.MEDIUM: "this is the most likely answer, but the evidence leaves room for another",
    Confidence.LOW: "the evidence is too weak to be sure, so check before you act",
}
COVERAGE_NAMES = {PRESENT: "Available", PARTIAL: "Incomplete", MISSING: "Missing"}
_SOURCE_NAMES = {
    "record": "Scheduler record",
    "job": "Job output",
    "syslog": "System logs",
    "metrics": "GPU and node metrics",
    "health": "Health checks",
    "dumps": "Collective dumps",
    "topology": "Network topology",
}

# No two causes share a title, so that a title which a person picks names one cause.
CAUSE_TITLES = {
    # From the engine itself, the fleet's history, reviewers and the reasons of outages
    "none": "No fault",
    "unknown": "Unknown cause",
    "several_causes": "Several possible causes",
    "weak_gpu": "Weak GPU",
    UNNAMED_CAUSE: "Cause not specified",
    "network_fault": "Network fault",
    "node_software_fault": "Node software fault",
    "storage_fault": "Storage fault",
    # GPUs and NVLink
    "driver_init_failed": "GPU failed to initialise",
    "failed_check": "Node failed the check before the job",
    "gpu_engine_fault": "GPU engine fault",
    "gpu_failed_diagnostic": "GPU failed a diagnostic test",
    "gpu_fault": "GPU fault",
    "gpu_fell_off_bus": "GPU fell off the bus",
    "gpu_hang": "GPU hang",
    "gpu_memory_error": "GPU memory error",
    "gpu_memory_interface": "GPU memory interface fault",
    "gpu_needs_recovery": "GPU needs a reset",
    "gpu_power": "GPU power fault",
    "health_repair_pending": "GPU memory repair pending",
    "nvlink_error": "NVLink error",
    "nvlink_signal_integrity": "NVLink signal integrity fault",
    "nvswitch_error": "NVSwitch error",
    "xid_other": "Unrecognised Xid",
    # The GPU's driver and services
    "cuda_driver_down": "GPU driver not responding",
    "cuda_driver_mismatch": "CUDA and driver version mismatch",
    "cuda_driver_too_old": "GPU driver too old",
    "cuda_fabric_not_ready": "NVSwitch fabric not ready",
    "cuda_multicast_failed": "NVLink multicast set-up failed",
    "driver_mismatch": "GPU driver and library version mismatch",
    "driver_not_bound": "NVIDIA driver found no GPU",
    "fabric_imex_failed": "IMEX service failure",
    "fabric_manager_failed": "Fabric Manager failure",
    "fabric_not_registered": "GPU not registered with the NVLink fabric",
    "gpu_driver_error": "GPU driver error",
    "gpu_firmware_error": "GPU firmware error",
    # Errors in GPU code
    "amdgpu_page_fault": "AMD GPU page fault",
    "cuda_assert": "Device-side assertion failed",
    "cuda_contained": "Invalid peer GPU access or hardware error",
    "cuda_error": "CUDA error",
    "cuda_illegal_access": "Illegal GPU memory access",
    "cuda_launch_failure": "GPU kernel launch failure",
    "cuda_library_failed": "cuBLAS or cuDNN error",
    "cuda_misuse": "Invalid CUDA call",
    "cuda_no_device": "No usable GPU found",
    "cuda_peer_setup": "GPU peer-to-peer set-up failed",
    "cuda_unknown": "Unknown CUDA error",
    "cuda_wrong_build": "Program not built for this GPU",
    "gpu_kernel_fault": "Fault in the job's GPU code",
    # Nodes
    "cpu_lockup": "CPU lockup",
    "host_clock_wrong": "Wrong clock on the node",
    "host_memory_error": "Host memory or CPU error",
    "kernel_crash": "Linux kernel crash",
    "node_failure": "Node failure",
    "node_lost_by_framework": "Framework lost contact with a node",
    "node_shut_down": "Node shut down or rebooted",
    "overheating": "Overheating",
    "pcie_error": "PCIe error",
    "pcie_iommu_fault": "IOMMU fault",
    "reported_hardware": "Hardware error reported by the job",
    "reported_several": "Cluster error reported by the job",
    "reported_system": "System software error reported by the job",
    # The network
    "failed_pair_tests": "Node failed tests with every partner",
    "link_down": "Network link down",
    "network_adapter_failed": "Network adapter failure",
    "network_adapter_fatal": "Fatal RDMA adapter error",
    "network_connect_aborted": "NCCL socket connection failed",
    "network_connect_failed": "Nodes cannot reach each other",
    "network_memory_registration": "RDMA memory registration failed",
    "network_setup": "Network misconfiguration",
    "network_transfer_failed": "Network transfer failed",
    "rdma_retry_exceeded": "RDMA retry limit exceeded",
    "reported_network": "Network error reported by the job",
    # Storage
    "checkpoint_write_failed": "Checkpoint write failed",
    "disk_full": "Disk full",
    "disk_quota": "Disk quota exceeded",
    "file_server_unreachable": "File server unreachable",
    "file_system_eviction": "Client evicted by the file system",
    "reported_storage": "Storage error reported by the job",
    "storage_blocked_task": "I/O stalled on a shared file system",
    "storage_disk_failed": "Local disk failure",
    "storage_io_error": "File I/O error",
    "storage_object_store": "Object store error",
    "storage_read_only": "Read-only file system",
    "storage_refused": "File system refused a request",
    "storage_write_error": "File write failed",
    # Hangs and slowdowns
    "collective_mismatch": "Mismatched collectives between ranks",
    "hang": "Hang",
    "hang_dead_process": "Hang: a process stopped responding",
    "hang_device_stalled": "Hang: a GPU stalled",
    "hang_not_entered": "Hang: a rank never joined a collective",
    "hang_silent_rank": "Hang: a rank went silent",
    "hang_transfer_stalled": "Hang: a transfer between ranks stalled",
    "peer_lost": "Lost connection to one node",
    "slow_health_check": "Health check far slower than on similar nodes",
    "step_time_degraded": "Training steps slowed down",
    "straggler": "Straggler (slow rank)",
    # Wrong numbers
    "loss_not_finite": "Loss stayed NaN or infinite",
    "nccl_wrong_values": "Wrong results from a collective",
    "program_bad_numbers": "Invalid loss or gradient values",
    "replicas_differ": "Model replicas out of sync",
    "no_spare_left": "A replica was lost, and no spare was left",
    "replicas_stopped": "The replicas could not go on",
    "replica_died": "A replica died",
    "replica_hung": "A replica hung",
    "silent_data_corruption": "Silent data corruption",
    "suspected_corruption": "Suspected silent data corruption",
    "unexpected_result": "Unexpected result, repeated on the same GPU",
    # Memory and limits
    "gpu_out_of_memory": "GPU out of memory",
    "host_out_of_memory": "Host out of memory",
    "limit_open_files": "Too many open files or threads",
    "shared_memory_exhausted": "Out of shared memory",
    # The job's program and data
    "abort": "Process aborted",
    "bus_error": "Bus error (SIGBUS)",
    "data_checkpoint_mismatch": "Checkpoint does not match the model",
    "data_loader_failed": "Data loader worker died",
    "data_unreadable": "Corrupt data file or checkpoint",
    "exit_bad_instruction": "Illegal instruction or arithmetic fault",
    "killed": "Process killed (SIGKILL)",
    "native_abort": "Abort in native code",
    "native_exception": "Exception in native code",
    "nccl_misuse": "Invalid use of NCCL",
    "program_build_failed": "Compilation failed",
    "program_error": "Error reported by the program",
    "program_fatal_error": "Fatal error in the program",
    "program_injected": "Deliberately injected fault",
    "program_outside_retries": "Stuck retrying an external service",
    "program_outside_service": "External service unavailable",
    "python_bad_arguments": "Invalid command-line arguments",
    "python_exception": "Python exception",
    "python_import_failed": "Python import error",
    "python_interrupted": "Program interrupted",
    "python_missing_file": "File not found",
    "python_unfinished_traceback": "Python exception with a truncated traceback",
    "script_command_failed": "Command in the job script could not run",
    "segmentation_fault": "Segmentation fault",
    "unknown_library_error": "Unrecognised library error",
    # Launching
    "container_bad_request": "Invalid container options",
    "container_download_failed": "Container image download failed",
    "container_runtime_failed": "Container runtime failure",
    "container_start_failed": "Container failed to start",
    "mpi_daemons_not_started": "MPI daemons failed to start",
    "mpi_startup_failed": "MPI failed to start",
    "mpi_too_few_slots": "Too few MPI slots",
    "rendezvous_port_taken": "Rendezvous port already in use",
    "rendezvous_unresolved": "Host name lookup failed",
    "slurm_bad_request": "Job step exceeds the allocation",
    "slurm_launch_failed": "Slurm task launch failed",
    # Schedulers
    "cancelled": "Job cancelled",
    "device_plugin": "Kubernetes device plugin failure",
    "node_not_ready": "Pod evicted: node not ready",
    "node_pressure": "Pod evicted: node low on resources",
    "node_shutdown": "Pod stopped by a node shutdown",
    "preemption": "Preemption",
    "scratch_limit": "Pod evicted: ephemeral storage limit exceeded",
    "terminated_from_outside": "Job stopped by a signal",
    "time_limit": "Time limit reached",
}

_ID = re.compile(r"[a-z0-9]+([_.][a-z0-9-]+)*")
_SPELLINGS = {
    name.lower(): name
    for name in (
        *("BIOS", "BMC", "CPU", "CUDA", "DIMM", "ECC", "GPU", "GSP", "HBM", "InfiniBand", "NaN", "NCCL", "NFS", "NIC"),
        *("NVLink", "NVMe", "NVSwitch", "OOM", "PCIe", "PSU", "Python", "RDMA", "Xid"),
    )
}


def sub_domain_name(sub_domain: str) -> str:
    return _SUB_DOMAIN_NAMES.get(sub_domain, sub_domain.replace("_", " ").capitalize())


def outcome_name(outcome: str) -> str:
    return _OUTCOME_NAMES.get(outcome, outcome.capitalize())


def role_name(role: str, sub_domain: str) -> str:
    """A diagnosis that names no sub-domain has found no root cause, though its best evidence has the role of root."""
    is_lead = role == EvidenceRole.ROOT and sub_domain in (SubDomain.AMBIGUOUS, SubDomain.UNATTRIBUTED)
    return "Best lead" if is_lead else _ROLE_NAMES[role]


def confidence_meaning(confidence: str) -> str:
    return _CONFIDENCE_MEANINGS[confidence]


def source_name(source: str) -> str:
    return _SOURCE_NAMES.get(source, source.capitalize())


def is_id(cause: str) -> bool:
    """Whether a cause is written as rules write it, and not as a phrase that somebody typed."""
    return bool(_ID.fullmatch(cause))


def title_from_words(cause: str) -> str:
    """For a cause that has no title: "site_psu_failed" as "PSU failed". A typed phrase keeps its words."""
    words = re.split(r"[_.]", re.sub(r"^site[_.]", "", cause)) if is_id(cause) else cause.split(" ")
    first, *rest = (_SPELLINGS.get(word, word) for word in words)
    return " ".join([first.capitalize() if first.isalpha() and first.islower() else first, *rest])


def title_at(title: str, place: str) -> str:
    """A fault's title with its place. A title that already speaks of a node cannot go on with "on gpu-07"."""
    if not place:
        return title
    if subject := re.match(r"(?:A|The) (?:node|host)\b(?! name)", title):
        return place + title[subject.end() :]
    return f"{title} ({place})" if re.search(r"\b(?:node|the host)s?\b", title) else f"{title} on {place}"


def with_noun(noun: str, name: str) -> str:
    """As in "rack r16". A name such as rack16 already says what it is."""
    return name if re.match(rf"{noun.split()[-1]}(?![a-z])", name, re.I) else f"{noun} {name}"
