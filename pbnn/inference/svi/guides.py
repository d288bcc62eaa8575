"""Any Pyro guide, started at a point estimate, and able to leave the fit once it is trained."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial, partialmethod
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import constraints, transforms
from pyro.distributions.torch_transform import ComposeTransformModule, TransformModule
from pyro.infer import autoguide
from pyro.infer.autoguide.initialization import InitMessenger
from torch import Tensor
from torch.distributions import biject_to

from pbnn._errors import InputError
from pbnn._isolation import private_store
from pbnn._results.guides import NetworkGuide
from pbnn.inference.svi import tuning
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program

NAMED_GUIDES = (
    "AutoNormal",
    "AutoDiagonalNormal",
    "AutoLowRankMultivariateNormal",
    "AutoMultivariateNormal",
    "AutoDelta",
)

# Each is one Gaussian, which need be built only once for many draws.
_JOINT_GAUSSIANS = (
    autoguide.AutoDiagonalNormal,
    autoguide.AutoLowRankMultivariateNormal,
    autoguide.AutoMultivariateNormal,
)

Guide = Callable[..., Any]
Position = tuple[Tensor, Tensor, Tensor]  # the weights, alpha and beta


@contextmanager
def _default_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def dtype_context(make: Callable[..., Guide]) -> Callable[[], Any]:
    """Most guides make tensors of torch's default type, and the program is in float64.

    That default is shared by every thread, so it is left alone for those known not to need it.
    """
    is_safe = any(make is getattr(autoguide, name) for name in NAMED_GUIDES)
    return nullcontext if is_safe else _default_float64


def started(make: Callable[..., Guide], program: Guide, start: dict[str, Tensor]) -> Guide:
    """The guide, narrow about `start`, and checked to have every site."""
    takes_spread = isinstance(make, type) and "init_scale" in inspect.signature(make).parameters
    at_start = autoguide.init_to_value(values=start)
    # Set from inside the model, the start reaches a guide whatever function builds it.
    starter = InitMessenger(at_start)
    guide = make(starter(program), **{"init_scale": tuning.INITIAL_SPREAD} if takes_spread else {})
    for part in guide.modules() if isinstance(guide, torch.nn.Module) else ():
        if isinstance(part, autoguide.AutoNormalizingFlow):
            part._init_transform_fn = partial(_started_flow, part, part._init_transform_fn)
        elif isinstance(part, autoguide.AutoMessenger):
            # It runs the model for every draw, where a value set from inside would stay fixed.
            part.init_loc_fn, starter.init_fn = at_start, lambda _: None
    try:
        drawn = draw_sites(guide, start)
    except NotImplementedError as error:
        raise InputError(
            f"{type(guide).__name__} cannot sample a network's weights. Use a guide for "
            "continuous sites, such as AutoNormal."
        ) from error
    for name, value in start.items():
        if name not in drawn or drawn[name].shape != value.shape:
            raise InputError(
                f"The guide must sample the site {name!r}, with shape {tuple(value.shape)}."
            )
    return guide


def draw_sites(guide: Guide, sites: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One draw of those of `sites` that the guide has, without working out any density."""
    nodes = poutine.trace(poutine.mask(guide, mask=False)).get_trace().nodes
    return {name: nodes[name]["value"].detach() for name in sites if name in nodes}


@torch.no_grad()
def draws(guide: Any, model: BoundModel, sites: Mapping[str, Tensor], count: int) -> Position:
    if type(guide) in _JOINT_GAUSSIANS:
        gaussian = guide.get_posterior()
        parts = guide._unpack_latent(torch.stack([gaussian.rsample() for _ in range(count)]))
        values = {site["name"]: biject_to(site["fn"].support)(part) for site, part in parts}
    else:
        each = [draw_sites(guide, sites) for _ in range(count)]
        values = {name: torch.stack([one[name] for one in each]) for name in sites}
    return model.from_sites(values)


def _started_flow(guide: Any, make: Callable[[int], Any], size: int) -> ComposeTransformModule:
    """A flow has no location, and starts near a standard normal."""
    start = guide._init_loc()
    return ComposeTransformModule([make(size), _Affine(start)]).to(start.device)


class _Affine(TransformModule):
    """A learnt location and scale."""

    domain = codomain = constraints.real_vector
    bijective = True

    def __init__(self, start: Tensor) -> None:
        super().__init__(cache_size=1)  # or each density would invert the flow
        self.loc = torch.nn.Parameter(start)
        self.log_scale = torch.nn.Parameter(torch.full_like(start, math.log(tuning.INITIAL_SPREAD)))

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.log_scale.exp() * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.log_scale.exp()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.log_scale.sum().expand(x.shape[:-1])


class ScopedGuide(NetworkGuide):
    """A trained guide that brings its own parameter store, and leaves the user's alone."""

    def __init__(
        self,
        guide: Guide,
        program: Program,
        sites: Mapping[str, Tensor],
        store: dict[str, Any],
        dtype: Callable[[], Any],
    ) -> None:
        super().__init__(sites, program)
        if isinstance(guide, autoguide.AutoMessenger):
            guide._model = (program._latent,)  # or its draws would bring the training rows along
        self._trained, self._store, self._dtype = (guide,), store, dtype
        if isinstance(guide, torch.nn.Module):
            self._modules["guide"] = guide  # an assignment would rename its parameters

    def _scoped(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with private_store(self._store), self._dtype():
            return function(*args, **kwargs)

    def _call_member(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self._scoped(getattr(self._trained[0], name), *args, **kwargs)

    def __call__(self, X: Any = None, **kwargs: Any) -> Any:
        """The latent sites do not depend on the rows, and the guide was trained without them."""
        return self._call_member("__call__", **kwargs)

    forward = __call__
    median = partialmethod(_call_member, "median")
    quantiles = partialmethod(_call_member, "quantiles")
    sample_latent = partialmethod(_call_member, "sample_latent")
    get_posterior = partialmethod(_call_member, "get_posterior")
    get_base_dist = partialmethod(_call_member, "get_base_dist")

    def get_transform(self, *args: Any, **kwargs: Any) -> transforms.Transform:
        try:
            return self._call_member("get_transform", *args, **kwargs)
        except (AttributeError, NotImplementedError):
            return super().get_transform()

    def _unpack_latent(self, latent: Tensor) -> Any:
        return self._call_member("_unpack_latent", latent)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_trained" not in vars(self) or name in self._modules:
            return super().__getattr__(name)
        member = self._scoped(getattr, self._trained[0], name)
        is_method = callable(member) and not isinstance(member, torch.nn.Module)
        return partial(self._scoped, member) if is_method else member
