"""Run by the Python that has PyTorch. Each line of its input starts a job of four ranks, forked to save the imports."""

import datetime
import json
import os
import pickle
import signal
import sys
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from firstfault_probe import Probe, collectives, recorder
from firstfault_probe.batch_sizes import Sizes
from firstfault_probe.checks import Checks, canary, digest
from torch.nn.parallel import DistributedDataParallel

WORLD, FAULT_AT = 4, 12


def train(rank, folder, fault="", culprit=None, steps=10**6, probe_options=None):
    timeout = datetime.timedelta(minutes=10)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", timeout, WORLD, rank)
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.Tanh(), torch.nn.Linear(128, 1))
    model, optimizer = DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.01)
    torch.manual_seed(rank)
    probe = Probe(
        model, optimizer, **{"heartbeat_seconds": 0.5, "hash_every": 10, "canary_every": 10, **(probe_options or {})}
    )
    try:
        for step in range(1, steps + 1):
            now = fault if rank == culprit and step == FAULT_AT else ""
            if now == "kill":
                time.sleep(3)  # every rank has left a heartbeat
                os.kill(os.getpid(), signal.SIGKILL)
            if now == "freeze":
                time.sleep(1)
                os.kill(os.getpid(), signal.SIGSTOP)
            while now == "hang" and not (folder / "go-on").exists():
                time.sleep(0.1)
            with probe.step():
                time.sleep(0.6 if (fault, rank) == ("slow", culprit) else 0.1)
                optimizer.zero_grad()
                model(torch.randn(16, 32)).square().mean().mul(
                    1e6 if fault == "gradient" and rank == culprit else 1
                ).backward()
                optimizer.step()
                if now == "flip":
                    net[0].weight.data.view(torch.int32)[5, 7] ^= 1 << 12
                with probe.waiting():
                    dist.barrier() if now == "mismatch" else dist.all_reduce(torch.ones(8))
            if rank == 0 and step % 10 == 0:
                with probe.saving(f"step-{step}"):
                    pass
            if step == FAULT_AT:
                (folder / f"training-{rank}").touch()
            if probe.should_checkpoint():
                break
        return {"step": step, "weights": digest(net.parameters())}
    finally:
        probe.close()


def train_in_pairs(rank, folder, culprit):
    """As with tensor parallelism: the culprit's partner is missing from the large collective too."""
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", datetime.timedelta(minutes=10), WORLD, rank)
    pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    probe = Probe(torch.nn.Linear(2, 2), heartbeat_seconds=0.5, stall_seconds=4)
    for step in range(1, FAULT_AT + 1):
        with probe.step():
            time.sleep(600 if (rank, step) == (culprit, FAULT_AT) else 0.01)
            dist.all_reduce(torch.ones(4), group=pair)
            dist.all_reduce(torch.ones(8))


def properties(rank, folder):
    """Of the checks themselves."""
    unseen = []
    for kind in (torch.float32, torch.bfloat16, torch.float64):
        weights = torch.randn(5001).to(kind)[1:]
        before, raw = digest([weights]), weights.view(torch.uint8)
        for place in (0, 1, 4099, raw.numel() - 1):
            for bit in (1, 128):
                raw[place] ^= bit
                unseen += [[str(kind), place, bit]] * (digest([weights]) == before)
                raw[place] ^= bit
        weights[[3, 4]] = weights[[4, 3]] + 0
        unseen += [[str(kind), "swap"]] * (digest([weights]) == before and bool(weights[3] != weights[4]))
    measured = []
    for kind in (torch.bfloat16, torch.float16):
        net = torch.nn.Linear(2, 2)
        checks = Checks(list(net.parameters()), 0, 1, 0)
        checks.watch_precision(net)
        checks.before(1)
        with torch.autocast("cpu", kind):
            net(torch.ones(2)).sum().backward()
        checks.after(1)
        measured.append(len(checks.norms))
    state = torch.get_rng_state()
    canaries = [canary(seed, torch.device("cpu")) for seed in (1, 1, 2)]
    return {
        "unseen": unseen,
        "measured": measured,
        "canaries": canaries,
        "random_kept": torch.equal(state, torch.get_rng_state()),
    }


def recording(rank, folder):
    """What the probe reads from PyTorch, beside a fake group and with the host far ahead of the device."""
    import torch.testing._internal.distributed.fake_pg  # it registers the backend

    dist.init_process_group("gloo", f"file://{folder}/rendezvous", datetime.timedelta(minutes=10), WORLD, rank)
    dist.new_group(backend="fake")
    dist.all_reduce(torch.ones(8))
    served = json.loads(recorder.ask_pytorch("fr_trace_json"))
    entries = [{"record_id": n, "pg_id": n % 2, "retired": n < (100, 501)[n % 2]} for n in range(2000)]
    collectives.read_dump = lambda: {"version": "2.10", "pg_config": {}, "entries": entries}
    dist.barrier()
    return {
        "counted": list(collectives.counters()),
        "served": [entry["profiling_name"] for entry in served["entries"]],
        "kept": [entry["record_id"] for entry in collectives.flight_record()["entries"]],
    }


def sizing(rank, folder):
    """The sizes of three steps, the last with two forward passes, of a model and of one inside compiled code."""
    found = []
    for compiled in (False, True):
        net = torch.nn.Linear(4, 1)
        sizes, call = Sizes(net), torch.compile(lambda x, net=net: net(x), backend="eager") if compiled else net
        for batches in ([2], [4], [4, 4]) if rank == 0 else ():
            sizes.begin_step()
            for batch in batches:
                call(torch.ones(batch, 4))
            pickle.dumps(net)
            found.append(sizes.end_step())
    return found


def start(rank, function, folder, env, options):
    if pid := os.fork():
        return pid
    os.dup2(os.open(folder / f"log-{rank}", os.O_WRONLY | os.O_CREAT), 2)
    os.environ.update(env, FIRSTFAULT_NODE=f"{env['NODES']}-{rank // 2 + 1}")
    try:
        result = globals()[function](rank, folder, **options)
    except BaseException:
        result = {"error": traceback.format_exc()}
    (folder / f"draft-{rank}").write_text(json.dumps(result))
    (folder / f"draft-{rank}").rename(folder / f"result-{rank}")
    os._exit(0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # its imports are slow
    for line in sys.stdin:
        function, folder, env, options = json.loads(line)
        print(json.dumps([start(rank, function, Path(folder), env, options) for rank in range(WORLD)]), flush=True)
