"""The three checks for silent corruption. Each gives a value, and the server compares it among the ranks."""

import ctypes
import hashlib
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import torch

from firstfault_probe.guard import guarded

ROW = 2048
# Enough to outlast the difference between the ranks' heartbeats.
DIGESTS_KEPT, NORMS_KEPT = 12, 32
CANARY_ROUNDS = 4
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Checks:
    """Its methods run on the training thread."""

    def __init__(self, parameters: Sequence[torch.Tensor], hashes: int, gradients: int, canary: int) -> None:
        """The numbers are the steps between two runs of each check, or 0 for never."""
        self._parameters, self._hashes, self._gradients, self._canary = parameters, hashes, gradients, canary
        self.in_use = [name for name, every in (("hash", hashes), ("canary", canary)) if every]
        self.hashes: deque[tuple[int, str]] = deque(maxlen=DIGESTS_KEPT)
        self.canaries: deque[tuple[int, str]] = deque(maxlen=DIGESTS_KEPT)
        self.norms: deque[tuple[int, float | None]] = deque(maxlen=NORMS_KEPT)
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._norms: list[torch.Tensor] = []

    def watch_precision(self, model: torch.nn.Module) -> None:
        """Loss scaling makes fp16 gradients overflow on purpose, so with fp16 they are not checked."""

        def at_first_forward(*_: object) -> None:
            with guarded("tell the job's precision"):
                device = self._parameters[0].device.type
                is_cast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) is torch.float16
                if is_cast or any(one.dtype is torch.float16 for one in self._parameters):
                    self._gradients = 0

        self._hooks.append(model.register_forward_pre_hook(at_first_forward))

    def before(self, step: int) -> None:
        # A tensor's hook sees the gradient that this rank computed, before it is accumulated or reduced.
        if self._gradients and step % self._gradients == 0:
            self._hooks += (one.register_hook(self._measure) for one in self._parameters if one.requires_grad)

    def unhook(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def after(self, step: int) -> None:
        norms, self._norms = self._norms, []
        if norms and self._gradients:
            with guarded("measure the gradients"):
                total = float(torch.stack([norm.to(norms[0].device) for norm in norms]).double().norm())
                self.norms.append((step, float(f"{total:.4g}") if math.isfinite(total) else None))
        if self._hashes and step % self._hashes == 0:
            with guarded("hash the parameters"):
                self.hashes.append((step, digest(self._parameters)))
        if self._canary and step % self._canary == 0:
            with guarded("run the canary"):
                self.canaries.append((step, canary(step, self._parameters[0].device)))

    def _measure(self, gradient: torch.Tensor) -> None:
        with guarded("measure a gradient"):
            if type(gradient) is torch.Tensor and not gradient.is_sparse:  # a DTensor's norm is a collective
                wide = torch.promote_types(gradient.dtype, torch.float32)
                self._norms.append(torch.linalg.vector_norm(gradient.detach(), dtype=wide).float())


def digest(tensors: Iterable[torch.Tensor]) -> str:
    """A hash of the tensors' raw bits. They are folded on the device, so only about a thousandth is copied from it."""
    parts = [part.view(torch.uint8) for tensor in tensors for part in _folded(tensor)]
    folded = torch.cat([part.to(parts[0].device) for part in parts]).cpu()
    return hashlib.blake2b(ctypes.string_at(folded.data_ptr(), folded.numel()), digest_size=8).hexdigest()


def _folded(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Sums of rows and of columns, which wrap around: fewer than four changed words cannot cancel in both."""
    local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    words = local.detach().reshape(-1).view(_WORDS[min(local.element_size(), 8)])
    whole = words.numel() - words.numel() % ROW
    if whole:
        table = words[:whole].view(-1, ROW)
        yield table.sum(0, dtype=words.dtype)
        yield table.sum(1, dtype=words.dtype)
    if whole < words.numel():
        yield words[whole:]


def canary(seed: int, device: torch.device) -> str:
    """Hash a fixed computation. It has its own generator, and so leaves the job's random numbers as they were."""
    size, kinds = (128, [torch.float32]) if device.type == "cpu" else (1024, [torch.float32, torch.bfloat16])
    numbers = torch.randn(2, size, size, generator=torch.Generator("cpu").manual_seed(seed), device="cpu").to(device)
    results = []
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        for kind in kinds:
            state, weights = numbers[0].to(kind), (numbers[1] / math.sqrt(size)).to(kind)
            for _ in range(CANARY_ROUNDS):
                results.append(product := state @ weights)
                state = torch.tanh(product)
    return digest(results)
