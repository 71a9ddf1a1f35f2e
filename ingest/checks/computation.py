"""The fixed computation: a script for a Python that has PyTorch, which prints a line for each GPU.

    python computation.py NODE ROUNDS cuda|cpu

GPUs with the same `setup` must give the same bits. `agreement.py` compares the lines.
"""

import ctypes
import hashlib
import os
import platform
import re
import sys
from pathlib import Path

# These decide which kernels run, so they must be equal everywhere, and set before CUDA starts.
os.environ.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", NVIDIA_TF32_OVERRIDE="0", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="0")

import torch

VERSION = 1  # raise it when the computation changes
SIZES = {"cuda": 4096, "cpu": 128}
DEPTH = 4
MAX_RESULTS = 4


def inputs(size: int) -> "torch.Tensor":
    """Whole numbers over a power of two, since random floats differ with the CPU that draws them."""
    return torch.randint(-128, 128, (2, size, size), generator=torch.Generator().manual_seed(0)) / 256


def products(matrices: "torch.Tensor") -> "list[torch.Tensor]":
    """The bytes of chains of matrix products, in the three formats that training uses."""
    found = []
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        values, weights = matrices.to(dtype)
        for _ in range(DEPTH):
            product = torch.matmul(values, weights)
            found.append(product.view(torch.uint8))
            values = torch.sin(product)
    return found


def digest(tensors: "list[torch.Tensor]") -> str:
    total = hashlib.sha256()
    for tensor in tensors:
        copy = tensor.cpu()
        total.update(ctypes.string_at(copy.data_ptr(), copy.numel()))
    return total.hexdigest()[:16]


def results(matrices: "torch.Tensor", rounds: int) -> "list[str]":
    """Every different result. A bad GPU may be wrong only once in many rounds."""
    first = products(matrices)
    found = {digest(first)}
    for _ in range(rounds - 1):
        if len(found) < MAX_RESULTS and not all(map(torch.equal, first, again := products(matrices))):
            found.add(digest(again))
    return sorted(found)


def devices(kind: str) -> "list[tuple[str, str, str]]":
    """Each device's name in PyTorch, its name for people, and what else decides its results."""
    if kind == "cpu":
        model = first_match("/proc/cpuinfo", r"model name\s*: (.*)") or platform.machine()
        return [("cpu", "cpu", f"{model}, {torch.backends.cpu.get_cpu_capability()}")]
    driver = first_match("/proc/driver/nvidia/version", r" (\d+\.\d+[.\d]*) ") or "unknown"
    found = []
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        setup = f"{gpu.name}, {gpu.multi_processor_count} SMs, driver {driver}, CUDA {torch.version.cuda}"
        found.append((f"cuda:{index}", f"GPU-{gpu.uuid}", setup))
    return found


def first_match(path: str, pattern: str) -> str:
    found = re.search(pattern, Path(path).read_text()) if Path(path).exists() else None
    return found[1] if found else ""


def main(node: str, rounds: str, kind: str) -> None:
    torch.set_num_threads(1)
    if not (found := devices(kind)):
        sys.exit("PyTorch sees no GPU.")
    matrices, errors = inputs(SIZES[kind]), []
    for device, name, setup in found:
        try:
            digests = ",".join(results(matrices.to(device), int(rounds)))
        except RuntimeError as error:
            errors.append(f"{name}: {error}".splitlines()[0])
        else:
            software = f"PyTorch {torch.__version__}, computation {VERSION}"
            print(
                f"firstfault-computation node={node} gpu={name} results={digests} setup={setup}, {software}", flush=True
            )
    sys.exit(" ".join(errors) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
