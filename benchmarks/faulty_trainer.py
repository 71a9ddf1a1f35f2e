"""The job of restart_goodput.py, one process to a node. Its steps mostly sleep, as if they waited for a GPU.

It works in the current folder. Rank 1 meets each fault once, and notes it there in a file named for the fault.
"""

import argparse
import hashlib
import json
import logging
import os
import time
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

NODE = os.environ["SLURMD_NODENAME"]
log = logging.getLogger("trainer")


class DataParallel:
    """The calls of `Replica`, on DDP."""

    def __init__(self, model, hang_seconds):
        self.rank, world = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
        distributed.init_process_group("gloo", rank=self.rank, world_size=world, timeout=timedelta(0, hang_seconds))
        self.model = nn.parallel.DistributedDataParallel(model)

    def steps(self, last, first):
        return range(first, last + 1)

    def commit(self):
        return True

    def saving(self, _name):
        return nullcontext()


@contextmanager
def replica_of(model, optimizer, options):
    """The replica, and the module to call."""
    if options.spares:
        from firstfault_probe.spares import Replica

        with Replica(model, optimizer) as replica:
            yield replica, model
    else:
        replica = DataParallel(model, options.hang_seconds)
        yield replica, replica.model
        distributed.barrier()
        os._exit(0)  # tearing gloo down sometimes hangs, which is not one of the faults


def train(options):
    if (fault := Path("gpu.fault")).exists() and json.loads(fault.read_text())["node"] == NODE:
        raise RuntimeError("No CUDA GPUs are available")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    done = resume(model, optimizer)
    with replica_of(model, optimizer, options) as (replica, forward):
        for step in replica.steps(options.steps, done + 1):
            began = time.time()
            if replica.rank == 1:
                meet_fault(options.faults.get(str(step)))
            batch = torch.randn(8, 32, generator=torch.Generator().manual_seed(step * 1000 + replica.rank))
            time.sleep(options.step_seconds)
            optimizer.zero_grad()
            loss = (forward(batch) - batch.sum(1, keepdim=True)).square().mean()
            loss.backward()
            if not replica.commit():
                continue
            optimizer.step()
            if replica.rank == 0:
                log.info("step %d/%d loss %.4f", step, options.steps, loss.item())
                with Path("steps.jsonl").open("a") as journal:
                    print(json.dumps([step, began, time.time()]), file=journal)
            if step % options.save_every == 0 and step < options.steps:
                with replica.saving(f"step-{step}.pt"):
                    save(model, optimizer, step, options.save_seconds, writes=replica.rank == 0)
        if replica.rank == 0:
            weights = b"".join(one.numpy().tobytes() for one in model.state_dict().values())
            Path("weights.txt").write_text(hashlib.sha256(weights).hexdigest()[:12])
            log.info("Training finished.")


def resume(model, optimizer):
    newest = max((int(path.stem.removeprefix("step-")) for path in Path().glob("step-*.pt")), default=0)
    if step := int(os.environ.get("FIRSTFAULT_RESUME_STEP", newest)):
        for part, state in zip((model, optimizer), torch.load(f"step-{step}.pt"), strict=True):
            part.load_state_dict(state)
        log.info("Resumed from the checkpoint at step %d", step)
    return step


def save(model, optimizer, step, seconds, *, writes):
    if not writes:
        time.sleep(seconds)
        return
    log.info("Saving a checkpoint at step %d", step)
    time.sleep(seconds)
    torch.save([model.state_dict(), optimizer.state_dict()], "partial")
    Path("partial").rename(f"step-{step}.pt")
    log.info("Saved a checkpoint at step %d", step)


def meet_fault(kind):
    if not kind or (note := Path(f"{kind}.fault")).exists():
        return
    Path(kind).write_text(json.dumps({"node": NODE, "time": time.time()}))
    Path(kind).rename(note)
    if kind == "gpu":
        raise RuntimeError("CUDA error: unspecified launch failure")
    time.sleep(3600)  # this is the hang, or the wait until the benchmark has killed the node


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spares", action="store_true")
    parser.add_argument("--faults", type=json.loads, default={}, help='by step, as {"45": "hang"}: hang, gpu or node')
    for name in ("steps", "save-every"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("step", "save", "hang"):
        parser.add_argument(f"--{name}-seconds", type=float, required=True)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    torch.set_num_threads(1)
    train(parser.parse_args())
