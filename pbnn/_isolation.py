"""Keeping pbnn and the process-wide state of torch and Pyro from disturbing each other."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyro
import torch

CPU = torch.device("cpu")

# Pyro keeps its effect handlers in one global list, so threads take turns.
PYRO_LOCK = threading.RLock()


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Suspend the user's inference mode and default device. Also a decorator."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        # A device context slows every operation. Older torches' `get_default_device` can fail.
        if torch.empty(0).device != CPU:
            stack.enter_context(CPU)
        yield


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Use torch's global generators from this seed, and then put them back."""
    devices = [device] if device.type == "cuda" else []
    with PYRO_LOCK, torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        for cuda in devices:
            with torch.cuda.device(cuda):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def unvalidated() -> Iterator[None]:
    """Let distributions give NaN rather than raise, so that a search can back off a bad step."""
    with PYRO_LOCK, pyro.validation_enabled(False):
        yield


@contextmanager
def private_store(state: dict[str, Any] | None = None) -> Iterator[dict[str, Any]]:
    """Use a parameter store other than the user's, new by default. Yields its state."""
    with (
        PYRO_LOCK,
        pyro.settings.context(module_local_params=False),
        pyro.get_param_store().scope(state) as store,
    ):
        yield store


@contextmanager
def isolated_pyro(seed: int, device: torch.device = CPU) -> Iterator[dict[str, Any]]:
    """Use Pyro with a private parameter store and random state. Yields the store's state."""
    with seeded(seed, device), private_store() as store:
        yield store
