"""A node corrupts its weights. It is found and excluded, and the run ends with the weights of an unbroken one.

This script plays the scheduler: it starts four CPU ranks as if on four nodes. It needs FIRSTFAULT_SERVER,
FIRSTFAULT_CLUSTER and a reviewer's FIRSTFAULT_TOKEN. Use a cluster made for the purpose: it opens an incident there.
"""

import hashlib
import json
import multiprocessing
import os
import tempfile
import time
import urllib.request
from pathlib import Path

import torch
import torch.distributed as dist
from firstfault_probe import Probe
from torch.nn.parallel import DistributedDataParallel

STEPS = 60
NODES = ["node-1", "node-2", "node-3", "node-4", "spare-1"]
BAD_NODE, STEPS_UNTIL_IT_FLIPS = "node-3", 23
CLUSTER = f"clusters/{os.environ['FIRSTFAULT_CLUSTER']}"
PATIENCE_SECONDS = 300


def train(rank, node, token, folder, resume_from, is_broken):
    os.environ.update(FIRSTFAULT_NODE=node, FIRSTFAULT_PROBE_TOKEN=token)
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=4)
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.Tanh(), torch.nn.Linear(128, 1))
    optimizer, done = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9), 0
    if resume_from:
        saved = torch.load(resume_from)
        net.load_state_dict(saved["net"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    # Otherwise DDP regroups the gradients after its first step, and a resumed run adds them in another order.
    model = DistributedDataParallel(net, find_unused_parameters=True)
    probe = Probe(model, optimizer, heartbeat_seconds=0.5, hash_every=5, canary_every=5)

    for step in range(done + 1, STEPS + 1):
        batch = torch.randn(16, 32, generator=torch.Generator().manual_seed(4 * step + rank))
        with probe.step(step):
            optimizer.zero_grad()
            (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
            if is_broken and step == done + STEPS_UNTIL_IT_FLIPS:
                net[0].weight.data.view(torch.int32)[5, 7] ^= 1 << 20
        if rank == 0 and step % 10 == 0:
            with probe.saving(path := folder / f"step-{step}.pt"):
                torch.save({"net": net.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, path)
        time.sleep(0.02)
    probe.close()


def call(path, body=None, token=None):
    headers = {"Authorization": f"Bearer {token or os.environ['FIRSTFAULT_TOKEN']}", "Content-Type": "application/json"}
    url = f"{os.environ['FIRSTFAULT_SERVER'].rstrip('/')}/api/v1/{path}/"
    with urllib.request.urlopen(urllib.request.Request(url, body and json.dumps(body).encode(), headers)) as answer:
        return json.load(answer)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SystemExit("The server never reported it. Is its worker running?")
        time.sleep(0.3)
    return result


def run_job(folder, nodes, resume_from=None, bad_node=BAD_NODE):
    """The job's token, once it has ended."""
    folder.mkdir()
    token = call(f"{CLUSTER}/probe-tokens", {"job": f"{folder.parent.name}-{folder.name}"})["token"]
    ranks = [
        multiprocessing.get_context("fork").Process(
            target=train, args=(rank, node, token, folder, resume_from, node == bad_node)
        )
        for rank, node in enumerate(nodes)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    if any(rank.exitcode for rank in ranks):
        raise SystemExit("A rank failed.")
    return token


def findings(token):
    status = wait_for(lambda: (told := call("heartbeats", token=token))["suspects"] and told)
    suspect, good = status["suspects"][0], status["good_checkpoint"]
    word = "repeated" if suspect["repeated"] else "suspected"
    print(f"Corruption {word} on {suspect['node']}, rank {suspect['rank']}. Good up to step {good['step']}.")
    return good["name"]


def weights(folder):
    tensors = torch.load(folder / f"step-{STEPS}.pt")["net"].values()
    return hashlib.sha256(repr([tensor.tolist() for tensor in tensors]).encode()).hexdigest()[:12]


def main(root):
    run_job(root / "unbroken", NODES[:4], bad_node=None)
    good = findings(run_job(root / "first", NODES[:4]))
    # Once proves little, so the node stays in service until it happens there again.
    good = findings(run_job(root / "second", NODES[:4], good))
    excluded = wait_for(lambda: call(f"{CLUSTER}/exclusions")["nodes"])
    print(f"Excluded: {', '.join(excluded)}.")
    run_job(root / "third", [node for node in NODES if node not in excluded], good)

    unbroken, corrupted, recovered = (weights(root / name) for name in ("unbroken", "second", "third"))
    print(f"Final weights: unbroken {unbroken}, corrupted {corrupted}, recovered {recovered}.")
    return 0 if recovered == unbroken else 1


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # its imports are slow, and are done once for all ranks
    with tempfile.TemporaryDirectory(prefix="example") as scratch:
        raise SystemExit(main(Path(scratch)))
