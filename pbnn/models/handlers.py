"""Which of Pyro's effect handlers reach a network's weights.

A plain `PyroModule` draws its weights wherever it is called, so a handler meant for the rows
reaches them too. Here they are drawn as if at the top of the model, and once in each run of it.
"""

import inspect
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.mask_messenger import MaskMessenger
from pyro.poutine.messenger import Messenger, _context_wrap
from pyro.poutine.plate_messenger import PlateMessenger
from pyro.poutine.replay_messenger import ReplayMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.scale_messenger import ScaleMessenger
from pyro.poutine.trace_messenger import TraceMessenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.uncondition_messenger import UnconditionMessenger
from torch import Tensor

from pbnn._errors import InputError

# The plates in which Pyro runs many samples at once.
_SAMPLE_PLATES = ("num_particles_vectorized", "_num_predictive_samples")

Message = dict[str, Any]
Values = dict[str, Tensor]

# Pyro makes a new trace for each run of a model.
_DRAWN: WeakKeyDictionary[Trace, dict[Hashable, Values]] = WeakKeyDictionary()


@contextmanager
def _only(handlers: list[Messenger]) -> Iterator[None]:
    before, _PYRO_STACK[:] = list(_PYRO_STACK), handlers
    try:
        yield
    finally:
        _PYRO_STACK[:] = before


@contextmanager
def outside_rows() -> Iterator[None]:
    """Suspend the masks and scales that have a value for each row."""
    with _only([one for one in _PYRO_STACK if _shape(_factor(one))[-1:] in ((), (1,))]):
        yield


def drawn_once(network: Hashable, first_site: str, draw: Callable[[], Values]) -> Values:
    """`draw()`, outside the plates, masks and scales of the rows, and once for each trace."""
    of_model, kept = _of_whole_model(first_site), list[Messenger]()
    for one in _PYRO_STACK:
        is_of_rows = isinstance(one, PlateMessenger) and one.name not in _SAMPLE_PLATES
        if not (is_of_rows or (_is_weighting(one) and one not in of_model)):
            kept += [one, _NoClash(one.trace)] if _is_trace(one) else [one]
    start = _innermost_trace(kept)
    earlier = {} if start is None else _DRAWN.setdefault(kept[start].trace, {})
    # A handler round only one of two calls, such as `do`, must not be passed over.
    key = (network, *(one for one in kept[(start or 0) + 2 :] if not _is_weighting(one)))
    if key not in earlier:
        with _only([*kept, _Align()]):
            earlier[key] = draw()
    return earlier[key]


def supplied(name: str) -> Tensor | None:
    """What `replay` or `condition` holds for a site that the model itself does not have."""
    for handler in _PYRO_STACK:
        source = handler.trace if isinstance(handler, ReplayMessenger) else None
        source = handler.data if isinstance(handler, ConditionMessenger) else source
        if source is not None and name in source:
            return source[name] if isinstance(source, Mapping) else source.nodes[name]["value"]
    return None


def is_unconditioned() -> bool:
    return any(isinstance(handler, UnconditionMessenger) for handler in _PYRO_STACK)


def _is_trace(handler: Messenger) -> bool:
    return isinstance(handler, TraceMessenger) and not handler.param_only


def _innermost_trace(handlers: list[Messenger]) -> int | None:
    return max((at for at, one in enumerate(handlers) if _is_trace(one)), default=None)


def _is_weighting(handler: Messenger) -> bool:
    return isinstance(handler, MaskMessenger | ScaleMessenger)


def _factor(handler: Messenger) -> Any:
    """What the handler multiplies a log density by: a number or a tensor."""
    if isinstance(handler, MaskMessenger):
        return handler.mask
    return handler.scale if isinstance(handler, ScaleMessenger) else 1.0


def _shape(factor: Any) -> tuple[int, ...]:
    return getattr(factor, "shape", ())


def _of_whole_model(first_site: str) -> list[Messenger]:
    """The masks and scales that the priors take, as they would in plain Pyro.

    Those are single numbers that wrap a function or stand outside the trace. A `with` block
    inside the model is about its rows, unless the guide has it too, as in KL annealing.
    """
    uniform = [one for one in _PYRO_STACK if _is_weighting(one) and not _shape(_factor(one))]
    if not uniform:
        return []
    outer = [*_PYRO_STACK[: _innermost_trace(_PYRO_STACK) or 0], *_function_wrappers()]
    whole, blocks = [h for h in uniform if h in outer], [h for h in uniform if h not in outer]
    if blocks and (of_guide := _guides_factor(first_site)) is not None:
        for count in range(len(blocks) + 1):
            shared = whole + blocks[:count]
            if math.isclose(math.prod(map(_factor, shared)), of_guide, rel_tol=1e-6):
                return shared
    return whole


def _function_wrappers() -> Iterator[Messenger]:
    """The handlers in force as `handler(function)`. Only the call stack tells them from blocks."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is _context_wrap.__code__:
            yield frame.f_locals["context"]
        frame = frame.f_back


def _guides_factor(first_site: str) -> float | None:
    for handler in _PYRO_STACK:
        if isinstance(handler, ReplayMessenger) and handler.trace is not None:
            for name, site in handler.trace.nodes.items():
                if name.startswith(first_site):  # a reparametrised site has a suffix
                    factor = site["scale"] * (True if site["mask"] is None else site["mask"])
                    return None if _shape(factor) else factor
    return None


class _NoClash(Messenger):
    """Stands just inside a trace, whose own error would give no remedy."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def _pyro_sample(self, site: Message) -> None:
        if site["name"] in self.trace:
            raise InputError(
                f"The model already has a site {site['name']!r}. Make each network an attribute of "
                "one PyroModule, which prefixes their sites. For two calls of one network, put "
                "any handler but a plate, a mask or a scale round both."
            )


class _Align(Messenger):
    """Gives a value the axes of its plates. `Predictive` pads each site's by a different number."""

    def _pyro_post_sample(self, site: Message) -> None:
        distribution, value = site["fn"], site["value"]
        plates = [frame for frame in site["cond_indep_stack"] if frame.vectorized]
        if len(plates) == 1 and value.numel() == plates[0].size * distribution.event_shape.numel():
            shape = (plates[0].size, *[1] * (-1 - plates[0].dim), *distribution.event_shape)
            if value.shape != shape:
                site["value"] = value.reshape(shape)
