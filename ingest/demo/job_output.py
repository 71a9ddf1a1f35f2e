"""An attempt's output, as Megatron-LM prints it under `srun --label torchrun`: one task a node."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random

from ingest.demo.history import SAVE_TIME, SECONDS_PER_STEP, WATCHDOG_WAIT, Occurrence, SimulatedAttempt, pid_of
from ingest.demo.plan import GPU_ADDRESSES, GPUS_PER_NODE, address_of
from ingest.demo.scenarios import PeerReaction, ScenarioScope

BATCH = 1024
REMOTE_ERROR = (
    "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error, "
    "NCCL version 2.27.5",
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.",
)
KILLED_FOR = {
    "TIMEOUT": " DUE TO TIME LIMIT",
    "PREEMPTED": " DUE TO PREEMPTION",
    "NODE_FAIL": " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS",
    "CANCELLED": "",
}


def job_output(execution: SimulatedAttempt) -> str:
    random = Random(f"{execution.job} {execution.first_step}")
    lines = [*_start_up(execution), *_training(execution, random), *_ending(execution, random)]
    return "\n".join([*lines, ""])


def _labelled(execution: SimulatedAttempt, node: str, text: str) -> str:
    return f"{execution.nodes.index(node):>{len(str(len(execution.nodes) - 1))}}: {text}"


def _ranks(execution: SimulatedAttempt) -> list[tuple[str, int]]:
    return [(node, gpu) for node in execution.nodes for gpu in range(GPUS_PER_NODE)]


def _nccl(node: str, gpu: int) -> str:
    return f"{node}:{pid_of(node, gpu)}:{pid_of(node, gpu) + 90} [{gpu}]"


def _checkpoints(execution: SimulatedAttempt) -> str:
    return f"/scratch/{execution.workload.account}/checkpoints/{execution.name}"


def _start_up(execution: SimulatedAttempt) -> Iterator[str]:
    head = execution.nodes[0]
    yield f"Job {execution.raw_id} starting on {len(execution.nodes)} nodes at {execution.start:%Y-%m-%dT%H:%M:%S}"
    if execution.trouble.at_start:
        return
    yield _labelled(
        execution, head, f"using world size: {execution.world}, tensor-model-parallel size: {GPUS_PER_NODE}"
    )
    yield _labelled(execution, head, "  distributed_timeout_minutes ..................... 10")
    yield _labelled(execution, head, f"  save ............................................ {_checkpoints(execution)}")
    for rank, (node, gpu) in enumerate(_ranks(execution)):
        info = f"{_nccl(node, gpu)} NCCL INFO"
        if gpu == 0:
            yield _labelled(execution, node, f"{info} Bootstrap: Using eth0:{address_of(node)}<0>")
        bus = f"{int(GPU_ADDRESSES[gpu].replace(':', '') + '0', 16):x}"
        yield _labelled(
            execution,
            node,
            f"{info} ncclCommInitRankConfig comm 0x{0xAAAB1C000000 + rank * 4096:x} rank {rank} "
            f"nranks {execution.world} cudaDev {gpu} nvmlDev {gpu} busId {bus} "
            "commId 0x51c7e02b9ad4f638 - Init COMPLETE",
        )
    if execution.first_step:
        source = f"{_checkpoints(execution)} [ t 1/4, p 1/1 ]"
        yield _labelled(
            execution, head, f"  successfully loaded checkpoint from {source} at iteration {execution.first_step}"
        )


def _training(execution: SimulatedAttempt, random: Random) -> Iterator[str]:
    step, time, saves = 0, execution.start, False
    for step, time, saves in execution.steps():
        yield _labelled(
            execution,
            execution.nodes[-1],
            f" [{time:%Y-%m-%d %H:%M:%S}] iteration {step:8}/  400000 | consumed samples: {step * BATCH:12} | "
            f"elapsed time per iteration (ms): {random.gauss(SECONDS_PER_STEP * 1000, 35):.1f} | "
            f"global batch size: {BATCH:5} | lm loss: {1.7 + 9 / (step + 1) ** 0.3 + random.gauss(0, 0.008):.6E} | "
            f"grad norm: {random.uniform(0.2, 0.5):.3f} | number of nan iterations:   0 |",
        )
        if saves:
            yield from _save(execution, step, time)
    if execution.trouble.state == "COMPLETED":
        if not saves:
            yield from _save(execution, step, time)
        done = execution.strike.time
        yield _labelled(execution, execution.nodes[0], f"[after training is done] datetime: {done:%Y-%m-%d %H:%M:%S}")


def _save(execution: SimulatedAttempt, step: int, time: datetime) -> Iterator[str]:
    head, place = execution.nodes[0], f"iteration {step:7} to {_checkpoints(execution)}"
    saved = min(time + SAVE_TIME, execution.strike.time)
    yield _labelled(
        execution, head, f"  [{time:%Y-%m-%d %H:%M:%S.%f}] saving checkpoint at {place} in torch_dist format"
    )
    yield _labelled(execution, head, f"  [{saved:%Y-%m-%d %H:%M:%S.%f}] successfully saved checkpoint from {place}")


def _ending(execution: SimulatedAttempt, random: Random) -> Iterator[str]:
    trouble, first = execution.trouble, execution.strike
    killed = f"ON {execution.nodes[0]} CANCELLED AT {execution.end - timedelta(seconds=8):%Y-%m-%dT%H:%M:%S}"
    if trouble.state in ("COMPLETED", "RUNNING"):
        return
    if trouble.state in KILLED_FOR:
        if trouble.state == "NODE_FAIL":
            yield f"srun: error: Node failure on {first.node}"
        yield f"slurmstepd: error: *** JOB {execution.raw_id} {killed}{KILLED_FOR[trouble.state]} ***"
        yield "srun: Job step aborted: Waiting up to 32 seconds for job step to finish."
        return

    struck = [strike for strike in execution.strikes() if strike.node in execution.nodes]
    for strike in struck:
        if strike.trouble.error:
            error = [strike.fill(line) for line in strike.trouble.error]
            yield from _traceback(execution, strike.node, strike.gpu, error)
    silent = set() if trouble.reach is ScenarioScope.JOB else {(strike.node, strike.gpu) for strike in struck}
    others = [place for place in _ranks(execution) if place not in silent]
    random.shuffle(others)
    yield from _peer_errors(execution, others, random)

    first_out = first.node if trouble.error or trouble.signal else others[0][0]
    if trouble.echo is PeerReaction.SIGTERM or trouble.signal:
        yield from _launcher_report(execution, first)
    if trouble.state == "OUT_OF_MEMORY":
        yield (
            f"slurmstepd: error: Detected 1 oom_kill event in StepId={execution.raw_id}.0. "
            "Some of the step tasks have been OOM Killed."
        )
    how = "Out Of Memory" if trouble.state == "OUT_OF_MEMORY" else "Exited with exit code 1"
    yield f"srun: error: {first_out}: task {execution.nodes.index(first_out)}: {how}"
    yield f"srun: Terminating StepId={execution.raw_id}.0"
    yield f"slurmstepd: error: *** STEP {execution.raw_id}.0 {killed} ***"


def _traceback(execution: SimulatedAttempt, node: str, gpu: int, error: list[str] | tuple[str, ...]) -> Iterator[str]:
    early = execution.trouble.at_start
    frames = [
        "Traceback (most recent call last):",
        '  File "/workspace/pretrain.py", line 288, in <module>',
        "    pretrain(datasets, model_provider, forward_step)",
        f'  File "/workspace/trainer/loop.py", line {"61, in initialize" if early else "734, in train"}',
        "    setup(args)" if early else "    loss = train_step(forward_step, batches, model, optimizer)",
    ]
    prefix = "" if early else f"[rank{execution.rank_of(node, gpu)}]: "  # torch adds it once the group exists
    for line in (*frames, *error):
        yield _labelled(execution, node, prefix + line)


def _peer_errors(execution: SimulatedAttempt, others: list[tuple[str, int]], random: Random) -> Iterator[str]:
    strike, echo = execution.strike, execution.trouble.echo
    if echo is PeerReaction.RETRIES:
        when = strike.time + timedelta(seconds=9)
        for node, gpu in [place for place in others if place[0] != strike.node][:4]:
            yield _labelled(
                execution,
                node,
                f"[{when:%Y-%m-%d %H:%M:%S}] {_nccl(node, gpu)} transport/net_ib.cc:2453 NCCL WARN NET/IB: Got "
                f"completion from peer {address_of(strike.node)}<{random.randrange(33000, 60000)}> with status=12 "
                "opcode=129 len=0 vendor err 129 (Recv) hca mlx5_1",
            )
    if echo in (PeerReaction.RETRIES, PeerReaction.REMOTE_ERROR):
        for node, gpu in others[: len(others) // 3]:  # the rest are killed before they notice
            yield from _traceback(execution, node, gpu, REMOTE_ERROR)
    if echo is PeerReaction.WATCHDOG:
        when, sequence = strike.time + WATCHDOG_WAIT, random.randrange(10**4, 10**6)
        for node, gpu in others:
            rank = execution.rank_of(node, gpu)
            yield _labelled(
                execution,
                node,
                f"[rank{rank}]:[E{when.month}{when:%d %H:%M:%S}.{random.randrange(10**9):09} ProcessGroupNCCL.cpp:685] "
                f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence}, "
                "OpType=ALLREDUCE, NumelIn=8388608, NumelOut=8388608, Timeout(ms)=600000) "
                f"ran for {600000 + random.randrange(99)} milliseconds before timing out.",
            )


def _launcher_report(execution: SimulatedAttempt, strike: Occurrence) -> Iterator[str]:
    when = strike.time + timedelta(seconds=4)
    source = f"{when:%m%d %H:%M:%S}.204000 {strike.pid - 70} torch/distributed/elastic/multiprocessing/api.py"
    for gpu in range(GPUS_PER_NODE):
        if gpu != strike.gpu:
            closing = f"Sending process {pid_of(strike.node, gpu)} closing signal SIGTERM"
            yield _labelled(execution, strike.node, f"W{source}:900] {closing}")
    failure = f"failed (exitcode: {-strike.trouble.signal or 1}) local_rank: {strike.gpu} (pid: {strike.pid})"
    yield _labelled(execution, strike.node, f"E{source}:874] {failure} of binary: /usr/bin/python")
