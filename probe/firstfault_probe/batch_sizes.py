"""How much a step is given to do, so that a larger batch is not taken for a slowdown."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

# The hook is a plain function with its state here, so a model that is copied or pickled in a step takes none along.
_elements: dict[int, int] = {}


class Sizes:
    """Counts the elements of the tensors that the model is called with in a step."""

    def __init__(self, model: torch.nn.Module | None = None) -> None:
        self._model = model
        self._hook: torch.utils.hooks.RemovableHandle | None = None

    def begin_step(self) -> None:
        if self._model is not None and self._hook is None:
            _elements[id(self._model)] = 0
            self._hook = self._model.register_forward_pre_hook(_count, with_kwargs=True)

    def end_step(self) -> int:
        """0 if it is not known. Counting then stops, since a new hook in each step would recompile a model."""
        hook, self._hook = self._hook, None
        if hook is not None:
            hook.remove()
        size = _elements.pop(id(self._model), 0)
        if not size:
            self._model = None
        return size


def _count(model: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    if not torch.compiler.is_compiling() and id(model) in _elements:
        leaves = tree_leaves((arguments, keywords))
        _elements[id(model)] += sum(leaf.numel() for leaf in leaves if isinstance(leaf, torch.Tensor))
