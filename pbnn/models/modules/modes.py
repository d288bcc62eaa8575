"""The states of torch in which a user's module runs wherever pbnn puts it."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

_CASTS = (Tensor.float, Tensor.double)


class LikeInputs(TorchFunctionMode):
    """Whatever a module makes or holds, such as `torch.zeros(...)`, gets the inputs' precision.

    What it holds on a GPU, or sends to one, goes to the inputs' device. What it keeps on the CPU
    stays there, as the lengths of packed sequences must.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self._dtype, self._device = x.dtype, x.device

    def _cast(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            value = value if value.device.type == "cpu" else value.to(self._device)
            return value.to(self._dtype) if value.is_floating_point() else value
        return self._dtype if isinstance(value, torch.dtype) and value.is_floating_point else value

    def _redirect(self, place: Any) -> Any:
        is_device = type(place) in (torch.device, str, int)
        return self._device if is_device and not str(place).startswith("cpu") else place

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        arguments, options = tree_map(self._cast, (arguments, options or {}))
        if function in _CASTS:
            return arguments[0].to(self._dtype)
        if function is Tensor.cuda:
            return arguments[0].to(self._device)
        if function is Tensor.to:
            arguments = tuple(map(self._redirect, arguments))
        if "device" in options:
            options["device"] = self._redirect(options["device"])
        result = function(*arguments, **options)
        return self._cast(result) if isinstance(result, Tensor) else result


class _WithoutCudnn:
    """cuDNN's recurrent layers have no gradient in evaluation mode, and never a second one.

    torch's own kernels have both, and the forward pass decides which are used. The switch is
    global, so the last thread to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._was_enabled = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._was_enabled = torch.backends.cudnn.enabled
            self._inside, torch.backends.cudnn.enabled = self._inside + 1, False

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                torch.backends.cudnn.enabled = self._was_enabled


without_cudnn = _WithoutCudnn()
