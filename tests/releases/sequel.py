"""What the story and the tests that continue it have in common. Released snapshots rest on it, so only add to it."""

import base64

PERSON, PASSWORD = "on-call", "correct horse battery"


def piece(offset, text):
    """Of the output of job 10."""
    log, data = {"path": "slurm-10.out", "job": "10"}, base64.b64encode(text.encode()).decode()
    return {"key": "job-10", "log": log, "offset": offset, "data": data, "read_at": "2026-03-09T10:00:00Z"}


def beats(serial, odd_rank=None):
    """Of job 11. The odd rank's parameters differ from the others'."""
    step = 10 * serial
    shared = {"world": 4, "serial": serial, "phase": "step", "uptime": step, "idle": 0, "step": step, "shard": ""}
    return {
        "beats": [
            shared
            | {"rank": rank, "node": f"gpu-0{3 + rank // 2}", "process": f"p{rank}", "device": f"GPU-{rank}"}
            | {"checks": ["hash"], "hashes": [[step, "odd" if rank == odd_rank else "even"]]}
            | {"checkpoints": [[step, f"/ckpt/{step}"]]}
            for rank in range(4)
        ]
    }
