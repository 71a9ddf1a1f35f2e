"""Gigabytes of varied logs, quickly. Lines are laid out once, and their digits are drawn afresh for every use."""

import random
from functools import cache

import numpy as np

SHEET_BYTES, SHEETS = 2**20, 40
# A # stands for a random digit, and a ~ for a random hexadecimal one.
DAY = "2026-0{month}-1# 1#:2#:3#"
TRAINING = [
    f" [{DAY}] iteration    #####/  400000 | consumed samples:     ######## | elapsed time per iteration (ms): 4##.# | "
    "learning rate: #.######E-05 | global batch size:  1024 | lm loss: 2.######E+00 | grad norm: 0.### |",
    "{{'loss': 1.####, 'grad_norm': 0.################, 'learning_rate': #.######e-05, 'epoch': 0.##}}",
    f"[rank##]: {DAY},### INFO {{word}}.trainer: step ##### took #.### s, ###### tokens/s, memory ##.# GiB",
    "\x1b[32mEpoch #\x1b[0m:  ##%|█████     | ####/9000 [1#:2#<3#:4#,  #.##it/s, loss=#.###]",
]
DEBUGGING = [
    "{node}:#####:##### [#] NCCL INFO AllReduce: opCount ~~~~ sendbuff 0x7f~~~~~~~000 recvbuff 0x7f~~~~~~~000 "
    "count ####### datatype 7 op 0 root 0 comm 0x55~~~~~~~~~0 [nranks=512] stream 0x55~~~~~~~~~0",
    "{node}:#####:##### [#] NCCL INFO Channel ##/0 : ###[#] -> ###[#] [send] via NET/IB/#/GDRDMA",
]
OCCASIONAL = [
    f"[{DAY}] saving checkpoint at iteration ##### to /scratch/{{word}}/checkpoints/~~~~~~~~",
    "[rank##]: loading /data/{word}/shard-#####.tar (sha1 ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~)",
    "/opt/venv/lib/python3.11/site-packages/{word}/layers.py:###: UserWarning: {word} is deprecated, use {word}",
    "Fetching https://store.example/{word}/part-#####.bin",
]
SYSLOG = [
    f"{DAY.replace(' ', 'T')}.######+00:00 {{node}} {message}"
    for message in (
        "systemd[1]: Started Session ###### of User {word}.",
        "slurmd[#####]: launch task StepId=#######.0 request from UID:#### GID:100 HOST:10.1#.#.### PORT:#####",
        "kernel: [######.######] mlx5_core 0000:~~:00.0: {word} event on port 1, syndrome 0x~~~~",
        "containerd[####]: task ~~~~~~~~-~~~~-~~~~-~~~~-~~~~~~~~~~~~ of {word} ended with status 0",
    )
]
DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


@cache
def _sheet(is_syslog, number):
    """Its bytes, and the places of its digits with the base of each."""
    rng = random.Random(number)
    words = ["".join(rng.choices("etaoinshrdlucmfwypgb", k=rng.randint(4, 9))) for _ in range(300)]
    nodes = [f"gpu-{rng.randrange(4000):04}" for _ in range(32)]
    usual = SYSLOG if is_syslog else [rng.choice(TRAINING), *rng.sample(TRAINING + DEBUGGING, 2)]
    lines, size = [], 0
    while size < SHEET_BYTES:
        template = rng.choice(OCCASIONAL if rng.random() < 0.02 and not is_syslog else usual)
        lines.append(template.format(month=1 + number % 9, word=rng.choice(words), node=rng.choice(nodes)) + "\n")
        size += len(lines[-1])
    text = np.frombuffer("".join(lines).encode(), np.uint8)
    places = np.flatnonzero((text == ord("#")) | (text == ord("~")))
    return text, places, np.where(text[places] == ord("#"), 10, 16).astype(np.uint16)


def simulated_log(seed, size, is_syslog=False):
    """Yields whole lines, about `size` bytes in all. A job begins by printing a secret."""
    rng = np.random.default_rng(seed)
    sheet, places, bases = _sheet(is_syslog, seed % SHEETS)
    yield b"" if is_syslog else b"+ export WANDB_API_KEY=%040x\n" % random.Random(seed % 40).getrandbits(160)
    while size > 0:
        text, count = sheet[:size].copy(), np.searchsorted(places, size)
        text[places[:count]] = DIGITS.take(rng.integers(0, 4096, count, np.uint16) * bases[:count] >> 12)
        size -= len(text)
        yield text.tobytes().rpartition(b"\n")[0] + b"\n"
