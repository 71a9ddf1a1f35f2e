"""The plan of the simulated cluster: 16 NVLink racks of 16 four-GPU nodes, its workloads, and the faults to come."""

from datetime import datetime, timedelta
from random import Random

from msgspec import Struct

from ingest.demo import scenarios
from ingest.demo.scenarios import Scenario

CLUSTER_NAME = "demo"
RACKS = 16
NODES_PER_RACK = 16
GPU_ADDRESSES = ("0008:01:00", "0009:01:00", "0018:01:00", "0019:01:00")
GPUS_PER_NODE = len(GPU_ADDRESSES)
NODES = tuple(f"gpu-{number:03}" for number in range(1, RACKS * NODES_PER_RACK + 1))

SEED = 7
WEEKS = 5
SPAN = timedelta(weeks=WEEKS)


def nodes_between(first: int, last: int) -> tuple[str, ...]:
    return NODES[first - 1 : last]


def rack_of(node: str) -> str:
    return f"rack{_index(node) // NODES_PER_RACK + 1:02}"


def rack_mates(node: str) -> tuple[str, ...]:
    first = _index(node) // NODES_PER_RACK * NODES_PER_RACK
    return NODES[first : first + NODES_PER_RACK]


def address_of(node: str) -> str:
    rack, slot = divmod(_index(node), NODES_PER_RACK)
    return f"10.40.{rack + 1}.{slot + 11}"


def topology_conf() -> str:
    racks = (rack_mates(node) for node in NODES[::NODES_PER_RACK])
    lines = [f"BlockName={rack_of(rack[0])} Nodes=gpu-[{rack[0][4:]}-{rack[-1][4:]}]" for rack in racks]
    return "\n".join([*lines, f"BlockSizes={NODES_PER_RACK}", ""])


def inventory_csv(since: datetime) -> str:
    rows = [f"{node},{GPUS_PER_NODE},{since:%Y-%m-%dT%H:%M:%SZ},{rack_of(node)}" for node in NODES]
    return "\n".join(["node,gpus,in_service_from,rack", *rows, ""])


def _index(node: str) -> int:
    return int(node.removeprefix("gpu-")) - 1


class TeamWorkload(Struct, frozen=True):
    """A team's jobs, one after another, on `size` nodes of a pool whose other nodes are its spares."""

    name: str
    user: str
    account: str
    pool: tuple[str, ...]
    size: int
    long_run: bool = False  # one effort that resumes from its checkpoints, rather than separate experiments


FLAGSHIP = TeamWorkload("llm-70b-pretrain", "pretrain-bot", "foundation", nodes_between(1, 80), 72, long_run=True)
EXPERTS = TeamWorkload("moe-8x7b-pretrain", "moe-team", "foundation", nodes_between(81, 128), 44, long_run=True)
VIDEO = TeamWorkload("video-diffusion", "vision-team", "vision", nodes_between(129, 164), 32, long_run=True)
SPEECH = TeamWorkload("speech-encoder", "speech-team", "speech", nodes_between(165, 192), 24, long_run=True)
TUNING = TeamWorkload("sft-chat", "tuning-team", "alignment", nodes_between(193, 202), 8)
REWARDS = TeamWorkload("reward-model", "rl-team", "alignment", nodes_between(203, 212), 8)
LONG_CONTEXT = TeamWorkload("long-context", "context-team", "foundation", nodes_between(213, 230), 16)
WORKLOADS = (
    FLAGSHIP,
    EXPERTS,
    VIDEO,
    SPEECH,
    TUNING,
    REWARDS,
    LONG_CONTEXT,
    TeamWorkload("ablation", "research-pool", "research", nodes_between(231, 240), 8),
)
# The last rack takes arrays and short jobs, and is otherwise idle.
SWEEP = TeamWorkload("eval-sweep", "eval-bot", "research", nodes_between(241, 256), 1)

WEAK_NODE, HANGING_NODE = "gpu-247", "gpu-244"


class ShortJob(Struct, frozen=True):
    """A team's test of an hour on the last rack. A failure begins on this `gpu` of its last node."""

    hours_ago: float
    team: TeamWorkload
    nodes: tuple[str, ...]
    scenario: Scenario = scenarios.SUCCESS
    gpu: int = 0


SHORT_JOBS = (
    # Three owners meet one weak GPU.
    ShortJob(11, VIDEO, ("gpu-242", WEAK_NODE), scenarios.ILLEGAL_ACCESS, 2),
    ShortJob(9.8, EXPERTS, ("gpu-242", WEAK_NODE)),
    ShortJob(8.6, SPEECH, (WEAK_NODE,), scenarios.ILLEGAL_ACCESS, 2),
    ShortJob(7.3, TUNING, ("gpu-242", WEAK_NODE), scenarios.ILLEGAL_ACCESS, 2),
    # Jobs hang whenever they have one node, and run well on its neighbours.
    ShortJob(90, EXPERTS, ("gpu-242", HANGING_NODE), scenarios.SILENT_HANG),
    ShortJob(88, EXPERTS, ("gpu-242", "gpu-248")),
    ShortJob(70, VIDEO, (HANGING_NODE, "gpu-248"), scenarios.SILENT_HANG),
    ShortJob(68, VIDEO, ("gpu-248", "gpu-249")),
    ShortJob(47, TUNING, (HANGING_NODE, "gpu-249"), scenarios.SILENT_HANG),
    ShortJob(45, TUNING, ("gpu-249", "gpu-251")),
    ShortJob(20, SPEECH, (HANGING_NODE, "gpu-251"), scenarios.SILENT_HANG),
    # One owner's bug follows the job from node to node.
    ShortJob(30, REWARDS, ("gpu-248",), scenarios.ILLEGAL_ACCESS, 1),
    ShortJob(28, REWARDS, ("gpu-249",), scenarios.ILLEGAL_ACCESS, 3),
    ShortJob(26, REWARDS, ("gpu-251",), scenarios.ILLEGAL_ACCESS, 1),
)

# Interruptions in 54 days of Llama 3's pre-training, by the scenario that is nearest to each cause.
PUBLISHED_COUNTS = (
    (scenarios.GPU_LOST, 90),  # with the next, "faulty GPU": 148
    (scenarios.SIGNAL_INTEGRITY, 58),
    (scenarios.MEMORY_ERROR, 72),
    (scenarios.DRIVER_MISMATCH, 27),  # with the next, "software bug" (54) and "GPU system processor" (17)
    (scenarios.FIRMWARE_CRASH, 44),
    (scenarios.LINK_DOWN, 42),  # switch, cable or NIC
    (scenarios.NODE_DIED, 46),  # unplanned maintenance and host parts
    (scenarios.UNCONTAINED_ERROR, 19),
    (scenarios.SILENT_HANG, 7),
)
REPEAT_OFFENDER, RELAPSING, GIVEN_A_NEW_GPU = "gpu-017", "gpu-205", "gpu-141"
GIVEN_THE_OLD_GPU = "gpu-250"  # it gets the GPU that was taken out of GIVEN_A_NEW_GPU, and loses it too
BACKGROUND_FAULTS = 32  # with the scripted ones, about 5 in 1,000 node-days


class PlannedFault(Struct, frozen=True):
    """A scenario that is due.

    Without `exact_time`, it waits until the workload is training, on `node` if that is given.
    """

    due: datetime
    scenario: Scenario
    node: str | None = None
    exact_time: bool = False
    undrained: bool = False  # nobody notices, so the next two jobs land on the node too
    repair_hours: float | None = None  # None leaves it to chance
    gpu_replaced: bool = False
    logged_late: bool = False  # the node's syslog arrives after the first diagnosis


def plan_faults(now: datetime, random: Random) -> dict[TeamWorkload, list[PlannedFault]]:
    def ago(days: float) -> datetime:
        return now - timedelta(minutes=round(days * 24 * 60))

    faults: dict[TeamWorkload, list[PlannedFault]] = {workload: [] for workload in WORKLOADS}
    faults[FLAGSHIP] += [
        PlannedFault(ago(0.12), scenarios.SIGNAL_INTEGRITY, repair_hours=9),
        PlannedFault(ago(9.3), scenarios.RACK_FAULT, "gpu-033", repair_hours=3),
        *(
            PlannedFault(ago(days), scenarios.MEMORY_ERROR, REPEAT_OFFENDER, repair_hours=2)
            for days in (1.6, 6.8, 12.2, 19.5, 29.1)
        ),
    ]
    faults[EXPERTS] += [
        PlannedFault(ago(0.5), scenarios.GPU_LOST, logged_late=True),
        PlannedFault(ago(2.4), scenarios.TWO_AT_ONCE),
    ]
    faults[VIDEO] += [PlannedFault(ago(0.9), scenarios.LINK_DOWN), PlannedFault(ago(16.4), scenarios.QUOTA)]
    faults[SPEECH] += [PlannedFault(ago(1.2), scenarios.SILENT_HANG), PlannedFault(ago(3.1), scenarios.NODE_DIED)]
    faults[TUNING] += [PlannedFault(ago(1.9), scenarios.GPU_LOST, undrained=True)]
    faults[VIDEO] += [PlannedFault(ago(14.5), scenarios.GPU_LOST, GIVEN_A_NEW_GPU, repair_hours=52, gpu_replaced=True)]
    faults[REWARDS] += [
        PlannedFault(ago(6.6), scenarios.SIGNAL_INTEGRITY, RELAPSING, repair_hours=3),
        PlannedFault(ago(6.5), scenarios.SIGNAL_INTEGRITY, RELAPSING, repair_hours=30),
    ]
    for workload in WORKLOADS[1:]:
        faults[workload].append(PlannedFault(ago(4.2), scenarios.FILE_SERVER_STALL, exact_time=True))

    published = sum(count for _, count in PUBLISHED_COUNTS)
    for scenario, count in PUBLISHED_COUNTS:
        for _ in range(round(BACKGROUND_FAULTS * count / published)):
            (workload,) = random.choices(WORKLOADS, [workload.size for workload in WORKLOADS])
            faults[workload].append(PlannedFault(ago(random.uniform(2.6, SPAN.days - 0.5)), scenario))
    return {workload: sorted(due, key=lambda fault: fault.due) for workload, due in faults.items()}
