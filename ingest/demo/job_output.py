"""An attempt's output, as Megatron-LM prints it under `srun --label torchrun`: one task a node."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random

from ingest.demo.history import SAVE_TIME, WATCHDOG_WAIT, Occurrence, SimulatedAttempt, pid_of
from ingest.demo.plan import GPU_ADDRESSES, GPUS_PER_NODE, address_of
from ingest.demo.scenarios import PeerReaction, ScenarioScope

BATCH = 1024
NCCL_VERSION = "2.27.5"
ARGUMENTS = {
    "distributed_timeout_minutes": "10",
    "lr": "0.0003",
    "micro_batch_size": "2",
    "overlap_grad_reduce": "False",
}
REMOTE_ERROR = (
    "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error, "
    f"NCCL version {NCCL_VERSION}",
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.",
)
KILLED_FOR = {
    "TIMEOUT": " DUE TO TIME LIMIT",
    "PREEMPTED": " DUE TO PREEMPTION",
    "NODE_FAIL": " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS",
    "CANCELLED": "",
}


def job_output(attempt: SimulatedAttempt) -> str:
    random = Random(f"{attempt.job} {attempt.first_step}")
    lines = [*_start_up(attempt), *_training(attempt, random), *_ending(attempt, random)]
    return "\n".join([*lines, ""])


def _labelled(attempt: SimulatedAttempt, node: str, text: str) -> str:
    return f"{attempt.nodes.index(node):>{len(str(len(attempt.nodes) - 1))}}: {text}"


def _ranks(attempt: SimulatedAttempt) -> list[tuple[str, int]]:
    return [(node, gpu) for node in attempt.nodes for gpu in range(GPUS_PER_NODE)]


def _nccl(node: str, gpu: int) -> str:
    return f"{node}:{pid_of(node, gpu)}:{pid_of(node, gpu) + 90} [{gpu}]"


def _checkpoints(attempt: SimulatedAttempt) -> str:
    return f"/scratch/{attempt.workload.account}/checkpoints/{attempt.name}"


def _start_up(attempt: SimulatedAttempt) -> Iterator[str]:
    head = attempt.nodes[0]
    yield f"Job {attempt.raw_id} starting on {len(attempt.nodes)} nodes at {attempt.start:%Y-%m-%dT%H:%M:%S}"
    if attempt.scenario.at_start:
        return
    yield _labelled(attempt, head, f"using world size: {attempt.world}, tensor-model-parallel size: {GPUS_PER_NODE}")
    changed = attempt.scenario.changed
    for name, usual in (ARGUMENTS | {"save": _checkpoints(attempt)}).items():
        yield _labelled(attempt, head, f"  {name} {'.' * (48 - len(name))} {changed.get(name, usual)}")
    yield _labelled(attempt, head, f"NCCL version {changed.get('nccl', NCCL_VERSION)}+cuda12.9")
    for rank, (node, gpu) in enumerate(_ranks(attempt)):
        info = f"{_nccl(node, gpu)} NCCL INFO"
        if gpu == 0:
            yield _labelled(attempt, node, f"{info} Bootstrap: Using eth0:{address_of(node)}<0>")
        bus = f"{int(GPU_ADDRESSES[gpu].replace(':', '') + '0', 16):x}"
        yield _labelled(
            attempt,
            node,
            f"{info} ncclCommInitRankConfig comm 0x{0xAAAB1C000000 + rank * 4096:x} rank {rank} "
            f"nranks {attempt.world} cudaDev {gpu} nvmlDev {gpu} busId {bus} "
            "commId 0x51c7e02b9ad4f638 - Init COMPLETE",
        )
    if attempt.first_step:
        source = f"{_checkpoints(attempt)} [ t 1/4, p 1/1 ]"
        yield _labelled(
            attempt, head, f"  successfully loaded checkpoint from {source} at iteration {attempt.first_step}"
        )


def _training(attempt: SimulatedAttempt, random: Random) -> Iterator[str]:
    step, time, saves = 0, attempt.start, False
    for step, time, saves in attempt.steps():
        yield _labelled(
            attempt,
            attempt.nodes[-1],
            f" [{time:%Y-%m-%d %H:%M:%S}] iteration {step:8}/  400000 | consumed samples: {step * BATCH:12} | "
            f"elapsed time per iteration (ms): {random.gauss(attempt.seconds_per_step(time) * 1000, 35):.1f} | "
            f"global batch size: {BATCH:5} | lm loss: {1.7 + 9 / (step + 1) ** 0.3 + random.gauss(0, 0.008):.6E} | "
            f"grad norm: {random.uniform(0.2, 0.5):.3f} | number of nan iterations:   0 |",
        )
        if saves:
            yield from _save(attempt, step, time)
    if attempt.scenario.state == "COMPLETED":
        if not saves:
            yield from _save(attempt, step, time)
        done = attempt.occurrence.time
        yield _labelled(attempt, attempt.nodes[0], f"[after training is done] datetime: {done:%Y-%m-%d %H:%M:%S}")


def _save(attempt: SimulatedAttempt, step: int, time: datetime) -> Iterator[str]:
    head, place = attempt.nodes[0], f"iteration {step:7} to {_checkpoints(attempt)}"
    saved = min(time + SAVE_TIME, attempt.occurrence.time)
    yield _labelled(attempt, head, f"  [{time:%Y-%m-%d %H:%M:%S.%f}] saving checkpoint at {place} in torch_dist format")
    yield _labelled(attempt, head, f"  [{saved:%Y-%m-%d %H:%M:%S.%f}] successfully saved checkpoint from {place}")


def _ending(attempt: SimulatedAttempt, random: Random) -> Iterator[str]:
    scenario, first = attempt.scenario, attempt.occurrence
    killed = f"ON {attempt.nodes[0]} CANCELLED AT {attempt.end - timedelta(seconds=8):%Y-%m-%dT%H:%M:%S}"
    if scenario.state in ("COMPLETED", "RUNNING"):
        return
    if scenario.state in KILLED_FOR:
        if scenario.state == "NODE_FAIL":
            yield f"srun: error: Node failure on {first.node}"
        yield f"slurmstepd: error: *** JOB {attempt.raw_id} {killed}{KILLED_FOR[scenario.state]} ***"
        yield "srun: Job step aborted: Waiting up to 32 seconds for job step to finish."
        return

    affected = [occurrence for occurrence in attempt.occurrences() if occurrence.node in attempt.nodes]
    for occurrence in affected:
        if occurrence.scenario.error:
            error = [occurrence.fill(line) for line in occurrence.scenario.error]
            yield from _traceback(attempt, occurrence.node, occurrence.gpu, error)
    silent = (
        set() if scenario.scope is ScenarioScope.JOB else {(occurrence.node, occurrence.gpu) for occurrence in affected}
    )
    others = [place for place in _ranks(attempt) if place not in silent]
    random.shuffle(others)
    yield from _peer_errors(attempt, others, random)

    first_out = first.node if scenario.error or scenario.signal else others[0][0]
    if scenario.peers is PeerReaction.SIGTERM or scenario.signal:
        yield from _launcher_report(attempt, first)
    if scenario.state == "OUT_OF_MEMORY":
        yield (
            f"slurmstepd: error: Detected 1 oom_kill event in StepId={attempt.raw_id}.0. "
            "Some of the step tasks have been OOM Killed."
        )
    how = "Out Of Memory" if scenario.state == "OUT_OF_MEMORY" else "Exited with exit code 1"
    yield f"srun: error: {first_out}: task {attempt.nodes.index(first_out)}: {how}"
    yield f"srun: Terminating StepId={attempt.raw_id}.0"
    yield f"slurmstepd: error: *** STEP {attempt.raw_id}.0 {killed} ***"


def _traceback(attempt: SimulatedAttempt, node: str, gpu: int, error: list[str] | tuple[str, ...]) -> Iterator[str]:
    early = attempt.scenario.at_start
    frames = [
        "Traceback (most recent call last):",
        '  File "/workspace/pretrain.py", line 288, in <module>',
        "    pretrain(datasets, model_provider, forward_step)",
        f'  File "/workspace/trainer/loop.py", line {"61, in initialize" if early else "734, in train"}',
        "    setup(args)" if early else "    loss = train_step(forward_step, batches, model, optimizer)",
    ]
    prefix = "" if early else f"[rank{attempt.rank_of(node, gpu)}]: "  # torch adds it once the group exists
    for line in (*frames, *error):
        yield _labelled(attempt, node, prefix + line)


def _peer_errors(attempt: SimulatedAttempt, others: list[tuple[str, int]], random: Random) -> Iterator[str]:
    occurrence, peers = attempt.occurrence, attempt.scenario.peers
    if peers is PeerReaction.RETRIES:
        when = occurrence.time + timedelta(seconds=9)
        for node, gpu in [place for place in others if place[0] != occurrence.node][:4]:
            yield _labelled(
                attempt,
                node,
                f"[{when:%Y-%m-%d %H:%M:%S}] {_nccl(node, gpu)} transport/net_ib.cc:2453 NCCL WARN NET/IB: Got "
                f"completion from peer {address_of(occurrence.node)}<{random.randrange(33000, 60000)}> with status=12 "
                "opcode=129 len=0 vendor err 129 (Recv) hca mlx5_1",
            )
    if peers in (PeerReaction.RETRIES, PeerReaction.REMOTE_ERROR):
        for node, gpu in others[: len(others) // 3]:  # the rest are killed before they notice
            yield from _traceback(attempt, node, gpu, REMOTE_ERROR)
    if peers is PeerReaction.WATCHDOG:
        when, sequence = occurrence.time + WATCHDOG_WAIT, random.randrange(10**4, 10**6)
        for node, gpu in others:
            rank = attempt.rank_of(node, gpu)
            yield _labelled(
                attempt,
                node,
                f"[rank{rank}]:[E{when.month}{when:%d %H:%M:%S}.{random.randrange(10**9):09} ProcessGroupNCCL.cpp:685] "
                f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence}, "
                "OpType=ALLREDUCE, NumelIn=8388608, NumelOut=8388608, Timeout(ms)=600000) "
                f"ran for {600000 + random.randrange(99)} milliseconds before timing out.",
            )


def _launcher_report(attempt: SimulatedAttempt, occurrence: Occurrence) -> Iterator[str]:
    when = occurrence.time + timedelta(seconds=4)
    source = f"{when:%m%d %H:%M:%S}.204000 {occurrence.pid - 70} torch/distributed/elastic/multiprocessing/api.py"
    for gpu in range(GPUS_PER_NODE):
        if gpu != occurrence.gpu:
            closing = f"Sending process {pid_of(occurrence.node, gpu)} closing signal SIGTERM"
            yield _labelled(attempt, occurrence.node, f"W{source}:900] {closing}")
    failure = (
        f"failed (exitcode: {-occurrence.scenario.signal or 1}) local_rank: {occurrence.gpu} (pid: {occurrence.pid})"
    )
    yield _labelled(attempt, occurrence.node, f"E{source}:874] {failure} of binary: /usr/bin/python")
