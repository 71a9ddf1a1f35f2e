"""What the replicas exchange in one process group: their gradients and buffers, and the state that a newcomer lacks."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch.distributed.distributed_c10d import AllreduceOptions, BroadcastOptions
from torchft import ProcessGroupGloo, ProcessGroupNCCL
from torchft.checkpointing.pg_transport import PGTransport

from firstfault_probe.spares.messages import Plan

# PyTorch's own default. The supervisor notices a lost peer long before, but a peer may be saving a checkpoint.
TIMEOUT = timedelta(minutes=30)

# They are about how torchft calls PyTorch, and would be printed at every swap.
warnings.filterwarnings("ignore", module=r"torchft\.checkpointing\.pg_transport")


class Contribution:
    """Copies of one step's gradients and buffers, since an exchange that was given up may still write to them."""

    def __init__(self, model: torch.nn.Module, replicas: int) -> None:
        self._parameters = _by_type([one for one in model.parameters() if one.requires_grad])
        self._buffers = _by_type(list(model.buffers()))
        self.gradients = [_joined_gradients(group).div_(replicas) for group in self._parameters]
        self.buffers = [torch.cat([one.detach().reshape(-1) for one in group]) for group in self._buffers]

    def apply(self) -> None:
        """As under DDP, a parameter that no replica used has no gradient, and all take the buffers of rank 0."""
        for group, joined in zip(self._parameters, self.gradients, strict=True):
            *parts, used = joined.split([*(one.numel() for one in group), len(group)])
            for parameter, part, is_used in zip(group, parts, used.tolist(), strict=True):
                gradient = part.view(parameter.shape)
                if not parameter.is_contiguous():  # fused optimizers need both in one layout
                    gradient = torch.empty_like(parameter).copy_(gradient)
                parameter.grad = gradient if is_used else None
        for group, joined in zip(self._buffers, self.buffers, strict=True):
            for buffer, part in zip(group, joined.split([one.numel() for one in group]), strict=True):
                buffer.detach().copy_(part.view(buffer.shape))


class Peers:
    """The group holds no spare, and a spare takes the rank of the lost replica. So every sum keeps its order."""

    def __init__(self, plan: Plan, rank: int, device: torch.device) -> None:
        self.plan, self._rank, self._device = plan, rank, device
        self._group = (ProcessGroupNCCL if device.type == "cuda" else ProcessGroupGloo)(timeout=TIMEOUT)

    def meet(self, state: dict[str, Any]) -> dict[str, Any] | None:
        """Form the group. A newcomer gets the donor's state."""
        plan = self.plan
        self._group.configure(f"{plan.store}/{plan.group}", plan.ranks[self._rank], self._rank, len(plan.ranks))
        transport = PGTransport(self._group, TIMEOUT, self._device)
        if self._rank in plan.newcomers:
            return dict(transport.recv_checkpoint(plan.donor, transport.metadata(), plan.committed, TIMEOUT))
        if self._rank == plan.donor and plan.newcomers:
            transport.send_checkpoint(list(plan.newcomers), plan.committed, state, TIMEOUT)
        return None

    def average(self, contribution: Contribution) -> None:
        for joined in contribution.gradients:
            self._group.allreduce([joined], AllreduceOptions()).wait()
        for joined in contribution.buffers:
            self._group.broadcast([joined.view(torch.uint8)], BroadcastOptions()).wait()

    def abandon(self) -> None:
        """A collective on gloo cannot be aborted, so its thread is left to wait."""
        if self._device.type == "cuda":
            self._group.abort()


def _by_type(tensors: Sequence[torch.Tensor]) -> list[list[torch.Tensor]]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[tensor.dtype].append(tensor)
    return list(groups.values())


def _joined_gradients(parameters: Sequence[torch.Tensor]) -> torch.Tensor:
    """The gradients end to end, and then for each parameter whether it has one."""
    parts = [one.new_zeros(one.numel()) if one.grad is None else one.grad.to_dense().reshape(-1) for one in parameters]
    return torch.cat([*parts, parameters[0].new_tensor([one.grad is not None for one in parameters])])
