"""A module cut into a frozen trunk, which need run only once a row, and a head.

The head is the whole module again, on the same rows. Each frozen part of the trunk gives NaN at no
cost, and the first trainable parts get what the trunk gave. So `forward` may join its parts in any
way. The cut is kept only if no NaN reaches the outputs, and they are the module's own.
"""

import copy
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from pbnn.models.modules.calling import Called


class Call(NamedTuple):
    """What a submodule was given in one run, and what it returned."""

    arguments: tuple[Any, ...]
    output: Any


def recorded(
    module: nn.Module, run: Callable[[], Any], names: list[str] | None = None
) -> dict[str, list[Call]]:
    """Each call of the module's parts, or of the named ones, during `run`."""
    calls: dict[str, list[Call]] = defaultdict(list)

    def record(name: str, _: nn.Module, arguments: Any, output: Any) -> None:
        # Later layers may work in place.
        calls[name].append(Call(*tree_map_only(Tensor, Tensor.clone, (arguments, output))))

    with ExitStack() as hooks:
        for name, part in module.named_modules():
            if names is None or name in names:
                hooks.enter_context(part.register_forward_hook(partial(record, name)))
        run()
    return calls


def _equal(one: Any, other: Any) -> bool:
    pairs = zip(tree_leaves(one), tree_leaves(other), strict=True)
    return all(torch.equal(a, b) for a, b in pairs if isinstance(a, Tensor))


class _StandIn:
    """Stands in for a part's `forward`. Two batches show which of its axes count the rows."""

    def __init__(self, two: Any, three: Any) -> None:
        self._outputs, self.like = (two, three), torch.zeros(0)

    def _one(self, two: Any, three: Any) -> Any:
        if not isinstance(two, Tensor):
            return two
        rows, dtype = len(self.like), self.like.dtype if two.is_floating_point() else two.dtype
        shape = [a + (b - a) * (rows - 2) for a, b in zip(two.shape, three.shape, strict=True)]
        blank = torch.nan if two.is_floating_point() else 0
        return torch.full(shape, blank, dtype=dtype, device=self.like.device)

    def __call__(self, *_: Any, **__: Any) -> Any:
        return tree_map(self._one, *self._outputs)


class Head(nn.Module):
    """From the trunk's features, with the row beside them, to the outputs. Sites are unchanged."""

    def __init__(
        self,
        called: Called,
        row: torch.Size,
        entries: dict[str, torch.Size],
        stand_ins: dict[str, _StandIn],
    ) -> None:
        super().__init__()
        called = copy.deepcopy(called)
        self.net, self._called = called.net, [called]  # in a list, which torch does not register
        self.entries, self._row, self._stand_ins = entries, row, list(stand_ins.values())
        for name, stand_in in stand_ins.items():
            called.get_submodule(name).forward = stand_in

    def describe(self, features: Tensor) -> str:
        return "its own features"

    def forward(self, features: Tensor) -> Any:
        def enter(value: Tensor, _: nn.Module, arguments: Any) -> Tensor:
            return value.clone()

        *parts, x = features.split([one.numel() for one in (*self.entries.values(), self._row)], 1)
        x = x.reshape(len(x), *self._row)
        for stand_in in self._stand_ins:
            stand_in.like = x
        with ExitStack() as hooks:
            for (name, shape), part in zip(self.entries.items(), parts, strict=True):
                hook = partial(enter, part.reshape(len(part), *shape))
                module = self.get_submodule(name)
                hooks.enter_context(module.register_forward_pre_hook(hook, prepend=True))
            return self._called[0](x)


def features_of(module: nn.Module, entries: list[str], x: Tensor) -> Tensor:
    calls = recorded(module, partial(module, x), entries)
    parts = [*(calls[name][0].arguments[0] for name in entries), x]
    return torch.cat([part.reshape(len(x), -1) for part in parts], 1)


def _is_frozen(name: str, part: nn.Module, trainable: list[str]) -> bool:
    return bool(list(part.parameters())) and not any(s.startswith(f"{name}.") for s in trainable)


def find_head(
    module: Called, running: nn.Module, x: Tensor, run: Callable[[int, Tensor], Any]
) -> Head | None:
    """`run` calls `running`, a copy of the module, under one of several numbered weights."""
    trainable = [name for name, value in module.named_parameters() if value.requires_grad]
    x = x[torch.arange(3) % len(x)]
    one, other, fewer = (
        recorded(running, partial(run, *case)) for case in ((1, x), (2, x), (1, x[:2]))
    )
    entries: dict[str, torch.Size] = {}
    stand_ins: dict[str, _StandIn] = {}
    for name, part in module.named_modules():
        is_inside = any(name.startswith(f"{outer}.") for outer in stand_ins)
        if not name or is_inside or any(len(calls[name]) != 1 for calls in (one, other, fewer)):
            continue
        (first,), (second,) = one[name], other[name]
        if any(site.rpartition(".")[0] == name for site in trainable):
            given = first.arguments[0] if len(first.arguments) == 1 else None
            is_rows = isinstance(given, Tensor) and given.is_floating_point() and len(given) == 3
            if is_rows and _equal(first.arguments, second.arguments):
                entries[name] = first.arguments[0].shape[1:]
        elif _is_frozen(name, part, trainable) and _equal(first.output, second.output):
            stand_ins[name] = _StandIn(fewer[name][0].output, first.output)
    return Head(module, x.shape[1:], entries, stand_ins) if entries and stand_ins else None
