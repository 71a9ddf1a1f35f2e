"""A job with spares, and faults to try them on. Each run ends with the same weights, whichever faults it meets.

firstfault-spares --replicas 3 --spares 1 -- python swap_to_a_spare.py --processes 4 --fault 1:flip:12
firstfault-spares --replicas 3 --spares 1 -- srun --no-kill --kill-on-bad-exit=0 python swap_to_a_spare.py
"""

import argparse
import ctypes
import hashlib
import multiprocessing
import os
import signal
import time

import torch
from firstfault_probe.spares import Replica, TrainingStoppedError
from torch import nn


def train(options):
    torch.manual_seed(0)
    width = options.width
    hidden = [nn.Linear(width, width) for _ in range(options.layers)]
    model = nn.Sequential(nn.Linear(32, width), nn.BatchNorm1d(width), nn.Dropout(0.1), *hidden, nn.Linear(width, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)

    with Replica(model, optimizer, schedule, heartbeat_seconds=1) as replica:
        try:
            for step in replica.steps(options.steps):
                # The batch depends on the step and the rank alone, so a spare reads what the lost replica would have.
                batch = torch.randn(8, 32, generator=torch.Generator().manual_seed(step * 1000 + replica.rank))
                time.sleep(options.step_seconds)  # as if a GPU computed
                loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
                (loss * inject(options.fault, step, model)).backward()
                if replica.commit():
                    optimizer.step()
                    schedule.step()
        except TrainingStoppedError as stop:
            say(f"Rank {replica.rank} could save the weights {fingerprint(model)} of step {stop.step}.")
            raise
        say(f"Rank {replica.rank} ended with the weights {fingerprint(model)}.")


def inject(faults, step, model):
    """Meet this process's fault, once. Returns what to multiply the loss by."""
    task = os.environ.get("RANK") or os.environ["SLURM_PROCID"]
    if not (kind := next((kind for kind in FAULTS if f"{task}:{kind}:{step}" in faults), None)):
        return 1
    faults.remove(f"{task}:{kind}:{step}")
    say(f"Process {task} meets its fault at {time.time():.3f}.")
    FAULTS[kind](model)
    return float("inf") if kind == "gradient" else 1


FAULTS = {
    "kill": lambda model: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda model: os.kill(os.getpid(), signal.SIGSTOP),
    "raise": lambda model: 1 / 0,
    "hang": lambda model: time.sleep(3600),
    "hold-gil": lambda model: ctypes.PyDLL(None).sleep(3600),
    "flip": lambda model: model[0].weight.data.view(torch.int32)[5, 7].bitwise_xor_(1 << 20),
    "gradient": lambda model: None,
}


def fingerprint(model):
    return hashlib.sha256(b"".join(one.numpy().tobytes() for one in model.state_dict().values())).hexdigest()[:12]


def say(line):
    os.write(1, f"{line}\n".encode())


def play_launcher(options):
    """As srun would: each process is on a node of its own, and one's failure does not end the others."""
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # its imports are slow, and are done once for all
    processes = [
        multiprocessing.get_context("fork").Process(target=train, args=[options]) for _ in range(options.processes)
    ]
    for task, process in enumerate(processes):
        os.environ.update(RANK=str(task), FIRSTFAULT_NODE=f"node-{task + 1}")
        process.start()
    signal.signal(signal.SIGTERM, lambda *_: [process.kill() for process in processes])
    for process in processes:
        process.join()
    return any(process.exitcode for process in processes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--processes", type=int, help="start this many here, if no launcher does")
    parser.add_argument("--fault", action="append", default=[], help=f"PROCESS:KIND:STEP, of {', '.join(FAULTS)}")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--step-seconds", type=float, default=0.05)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--layers", type=int, default=2)
    given = parser.parse_args()
    torch.set_num_threads(1)
    raise SystemExit(play_launcher(given) if given.processes else train(given))
