"""Running and differentiating code that was written only for ordinary batches."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from pbnn._errors import InputError


def on_batch(run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A lone row goes twice, since a bare `squeeze()` would take its batch's axis."""
    try:
        return run(torch.cat([x, x]))[:1] if len(x) == 1 else run(x)
    except IndexError as error:
        raise InputError(
            f"The module fails on a row of X: {error}. Is an integer past its embedding's size?"
        ) from error


def plain_jacobian(run: Callable[..., Any], *arguments: Any) -> Any:
    """As `jacrev(run, has_aux=True)` in every argument, but with ordinary tensors throughout."""
    leaves, structure = tree_flatten(arguments)
    extras = []

    def output(*values: Tensor) -> Tensor:
        result, extra = run(*tree_unflatten(values, structure))
        extras.append(tree_map(Tensor.detach, extra))
        return result

    slopes = torch.autograd.functional.jacobian(output, tuple(leaves))
    return tree_unflatten(slopes, structure), extras[0]


def uses_of(output: Tensor) -> Counter[Tensor | None]:
    """How many of the operations behind an output read each parameter."""
    uses, seen, waiting = Counter[Tensor | None](), set(), [output.grad_fn]
    while waiting:
        for node, _ in getattr(waiting.pop(), "next_functions", ()):
            uses[getattr(node, "variable", None)] += 1
            if node not in seen:
                seen.add(node)
                waiting.append(node)
    return uses
