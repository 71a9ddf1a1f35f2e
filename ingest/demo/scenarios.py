"""The ways in which a simulated attempt ends, each with the evidence that it leaves and its true sub-domain."""

from enum import Enum, auto

from msgspec import Struct

from attribution.enums import SubDomain


class PeerReaction(Enum):
    """How the ranks that did nothing wrong find out."""

    SILENCE = auto()
    WATCHDOG = auto()  # they wait out the collective's time-out
    REMOTE_ERROR = auto()  # their connection breaks
    RETRIES = auto()  # their InfiniBand transfers to the faulty node run out of retries
    SIGTERM = auto()  # the launcher stops them


class ScenarioScope(Enum):
    NODE = auto()
    RACK = auto()
    JOB = auto()


class MetricChange(Struct, frozen=True):
    name: str
    before: float
    after: float


class Scenario(Struct, frozen=True, kw_only=True):
    """Lines may use {pci}, {pid}, {gpu}, {job} and {step}."""

    name: str
    sub_domain: SubDomain
    state: str = "FAILED"
    scope: ScenarioScope = ScenarioScope.NODE
    peers: PeerReaction = PeerReaction.SILENCE
    error: tuple[str, ...] = ()  # the exception that the failing rank prints
    kernel: tuple[str, ...] = ()  # what the faulty node's kernel logs
    metric: MetricChange | None = None
    drain_reason: str = ""  # empty when the node stays in service
    recovery: str = ""  # the GPU Recovery Action that nvidia-smi shows afterwards
    at_start: bool = False
    signal: int = 0  # that killed the failing rank
    changed: dict[str, str] = {}  # the versions and settings that differ from the usual ones
    second: "Scenario | None" = None  # happens on another node in the same second


XID = "NVRM: Xid (PCI:{pci}): "
REBOOT_NEEDED = XID + "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"
LAUNCH_FAILURE = "RuntimeError: CUDA error: unspecified launch failure"
NVLINK_ERROR = "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
ECC_ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
LINK_EVENT = XID + "149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08 (%s" + " 0x00000000" * 5 + ")"

GPU_LOST = Scenario(
    name="gpu lost",
    sub_domain=SubDomain.HARDWARE,
    peers=PeerReaction.WATCHDOG,
    kernel=(XID + "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", REBOOT_NEEDED),
    metric=MetricChange("DCGM_FI_DEV_XID_ERRORS", 0, 79),
    drain_reason="NHC: GPU missing from the PCIe bus",
)
GPU_STILL_LOST = Scenario(
    name="gpu still lost",
    sub_domain=SubDomain.HARDWARE,
    peers=PeerReaction.SIGTERM,
    error=("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",),
    at_start=True,
)
SIGNAL_INTEGRITY = Scenario(
    name="nvlink signal integrity",
    sub_domain=SubDomain.HARDWARE,
    peers=PeerReaction.REMOTE_ERROR,
    error=(NVLINK_ERROR,),
    kernel=(LINK_EVENT % "0x004505c6",),
    drain_reason="NHC: NVLink down",
    recovery="Reset",
)
MEMORY_ERROR = Scenario(
    name="hbm double-bit error",
    sub_domain=SubDomain.HARDWARE,
    peers=PeerReaction.WATCHDOG,
    error=(ECC_ERROR,),
    kernel=(
        XID + "48, An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer "
        "at physAddr 0x5e2c1a0 partition 3, subpartition 1.",
        XID + "63, Row Remapper: New row (0x00000005e2c1a000) marked for remapping, reset gpu to activate.",
    ),
    metric=MetricChange("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", 0, 2),
    drain_reason="NHC: uncorrectable ECC errors",
    recovery="Reset",
)
UNCONTAINED_ERROR = Scenario(
    name="sram error",
    sub_domain=SubDomain.HARDWARE,
    peers=PeerReaction.REMOTE_ERROR,
    error=(ECC_ERROR,),
    kernel=(XID + "95, pid={pid}, name=python, Uncontained: FBHUB. RST: Yes, D-RST: No",),
    drain_reason="NHC: uncontained ECC error",
)
NODE_DIED = Scenario(name="node died", sub_domain=SubDomain.HARDWARE, state="NODE_FAIL", drain_reason="Not responding")
RACK_FAULT = Scenario(
    name="nvlink switch fault",
    sub_domain=SubDomain.HARDWARE,
    scope=ScenarioScope.RACK,
    peers=PeerReaction.REMOTE_ERROR,
    error=(NVLINK_ERROR,),
    kernel=(LINK_EVENT % "0x004505c6",),
    drain_reason="NVLink switch tray failed",
)
FIRMWARE_CRASH = Scenario(
    name="gsp crash",
    sub_domain=SubDomain.SYSTEM_SOFTWARE,
    peers=PeerReaction.WATCHDOG,
    error=(LAUNCH_FAILURE,),
    kernel=(XID + "120, pid={pid}, name=python, GSP task exception: load access fault (cause:0x5) @ pc:0x4f10e28",),
    drain_reason="NHC: nvidia-smi timed out",
)
DRIVER_MISMATCH = Scenario(
    name="driver mismatch",
    sub_domain=SubDomain.SYSTEM_SOFTWARE,
    peers=PeerReaction.SIGTERM,
    error=(
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling "
        "NumCudaDevices() that might have already set an error? "
        "Error 803: system has unsupported display driver / cuda driver combination",
    ),
    kernel=("NVRM: API mismatch: the client has the version 580.95.05, but",),
    drain_reason="NHC: driver and library versions differ",
    at_start=True,
)
LINK_DOWN = Scenario(
    name="infiniband link down",
    sub_domain=SubDomain.NETWORK,
    peers=PeerReaction.RETRIES,
    kernel=("mlx5_core 0002:03:00.0 mlx5_1: Port: 1 Link DOWN",),
    drain_reason="NHC: mlx5_1 port 1 is down",
)
EVICTED = (
    "LustreError: 167-0: scratch-OST0003-osc-ff41a2c07800: This client was evicted by scratch-OST0003; "
    "in progress operations using this service will fail."
)
SHARD_LOST = "OSError: [Errno 108] Cannot send after transport endpoint shutdown: '/scratch/corpus/shard-{step}.bin'"
FILE_SERVER_STALL = Scenario(
    name="file server stall",
    sub_domain=SubDomain.STORAGE,
    scope=ScenarioScope.JOB,
    peers=PeerReaction.WATCHDOG,
    kernel=("nfs: server datasets-2 not responding, still trying", "nfs: server datasets-2 not responding, timed out"),
)
QUOTA = Scenario(
    name="quota",
    sub_domain=SubDomain.STORAGE,
    peers=PeerReaction.SIGTERM,
    error=("OSError: [Errno 122] Disk quota exceeded: '/scratch/samples/step-{step}.jsonl'",),
)
TWO_AT_ONCE = Scenario(
    name="two faults at once",
    sub_domain=SubDomain.AMBIGUOUS,
    peers=PeerReaction.REMOTE_ERROR,
    error=FIRMWARE_CRASH.error,
    kernel=FIRMWARE_CRASH.kernel,
    drain_reason=FIRMWARE_CRASH.drain_reason,
    second=Scenario(name="eviction", sub_domain=SubDomain.STORAGE, error=(SHARD_LOST,), kernel=(EVICTED,)),
)
SILENT_HANG = Scenario(
    name="silent hang",
    sub_domain=SubDomain.UNATTRIBUTED,
    scope=ScenarioScope.JOB,
    peers=PeerReaction.WATCHDOG,
    changed={"nccl": "2.28.3", "overlap_grad_reduce": "True"},
)


def _bug(name: str, error: str, *, at_start: bool = False, **changed: str) -> Scenario:
    scope = ScenarioScope.JOB if at_start else ScenarioScope.NODE
    return Scenario(
        name=name,
        sub_domain=SubDomain.APPLICATION,
        peers=PeerReaction.SIGTERM,
        error=(error,),
        at_start=at_start,
        scope=scope,
        changed=changed,
    )


IMPORT_ERROR = _bug("import error", "ModuleNotFoundError: No module named 'flash_attn'", at_start=True)
# The engine takes it for the program's bug. Only the other jobs show whether it is.
ILLEGAL_ACCESS = _bug("illegal access", "RuntimeError: CUDA error: an illegal memory access was encountered")
# The site's own data cache is at fault, but no built-in rule knows its words, so the job is blamed.
LEASE_REVOKED = _bug(
    "cache lease revoked", "RuntimeError: shardcache: lease {pid} was revoked by cache-0{gpu}", at_start=True
)
USER_ERRORS = (
    _bug("missing key", "KeyError: 'attention_mask'"),
    _bug("wrong shape", "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4096x5120 and 4096x1024)"),
    _bug(
        "gpu out of memory",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 12.50 GiB. "
        "GPU {gpu} has a total capacity of 184.00 GiB of which 3.12 GiB is free.",
        micro_batch_size="4",
    ),
    _bug("nan", "AssertionError: Rank {gpu}: found NaN in local grad norm in backward pass", lr="0.003"),
    _bug("missing file", "FileNotFoundError: [Errno 2] No such file or directory: 'conf/mix.yaml'", at_start=True),
    Scenario(
        name="host out of memory",
        sub_domain=SubDomain.APPLICATION,
        state="OUT_OF_MEMORY",
        peers=PeerReaction.REMOTE_ERROR,
        signal=9,
        kernel=(
            "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=step_0,mems_allowed=0-1,"
            "oom_memcg=/slurm/uid_2001/job_{job},task_memcg=/slurm/uid_2001/job_{job}/step_0,"
            "task=python,pid={pid},uid=2001",
            "Memory cgroup out of memory: Killed process {pid} (python) total-vm:903114752kB, anon-rss:790528112kB",
        ),
    ),
)

TIME_LIMIT = Scenario(name="time limit", sub_domain=SubDomain.SCHEDULER, state="TIMEOUT", scope=ScenarioScope.JOB)
PREEMPTION = Scenario(name="preemption", sub_domain=SubDomain.SCHEDULER, state="PREEMPTED", scope=ScenarioScope.JOB)
CANCELLATION = Scenario(name="cancellation", sub_domain=SubDomain.SCHEDULER, state="CANCELLED", scope=ScenarioScope.JOB)
SUCCESS = Scenario(name="success", sub_domain=SubDomain.NONE, state="COMPLETED", scope=ScenarioScope.JOB)
STILL_RUNNING = Scenario(name="still running", sub_domain=SubDomain.NONE, state="RUNNING", scope=ScenarioScope.JOB)
