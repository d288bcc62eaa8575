"""Whether autograd's gradient in each of a module's parameters is the true one.

Every method follows that gradient. The truth here is how the outputs move when the weights do.
"""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor

from pbnn._errors import InputError, listing
from pbnn.models.modules.network import ModuleNetwork
from pbnn.models.network import Site

# Of a shake. The least seldom crosses a kink; the others outgrow the rounding of float32 inside.
_STEPS = (1e-6, 1e-4, 1e-2)
_TOLERANCE = 1e-4  # of a slope
_FLOAT32_DOUBT = 2e-4  # in a slope, as a share of the outputs' spread
_LEAST_CHANGE = 1e-6  # of the outputs, that is not rounding
_LEAST_SHAKE, _LEAP = 0.05, 10.0  # the latter in shakes, and enough to change a rounded value
_HALVINGS = 30


def check_gradients(network: ModuleNetwork, x: Tensor) -> None:
    probe = _Probe(network, x)
    try:
        slopes = probe.slopes(probe.start, network.sites)
    except Exception as error:  # the user's code may raise anything
        failing = [site for site in network.sites if probe.fails(site)] or network.sites
        raise _refusal(failing, f"cannot be taken ({str(error).split('. ')[0]})") from error
    lost = [site for site in network.sites if not slopes[site] and probe.moves_unseen(site)]
    wrong = [site for site, slope in slopes.items() if slope and probe.differs(site, slope)]
    if lost or wrong:
        how = "is not the true one" if wrong else "is zero, though they change the outputs"
        raise _refusal([site for site in network.sites if site in lost + wrong], how)


def _refusal(sites: list[Site], how: str) -> InputError:
    names = listing(site.name.removeprefix("net.") for site in sites)
    return InputError(
        f"The module's gradient in the parameters {names} {how}, so no method can learn them. In "
        "forward, look for detach(), .data, no_grad(), item(), NumPy, a step such as round, sign "
        "or argmax, or autograd.grad without create_graph=True. Remove it, or fix these "
        "parameters with requires_grad_(False)."
    )


class _Probe:
    """A random sum of the outputs, along a random line in each parameter."""

    def __init__(self, network: ModuleNetwork, x: Tensor) -> None:
        generator = torch.Generator().manual_seed(0)

        def normal(like: Tensor) -> Tensor:
            return torch.randn(like.shape, generator=generator, dtype=torch.float64).to(like)

        def size(value: Tensor) -> Tensor:
            return (0.5 * value.square().mean().sqrt()).clamp(min=_LEAST_SHAKE)

        self._network, self._x = network, x
        own = network.unflatten(network.initial(generator).to(x))
        # Shaken, since a layer of zeros would hide all that comes before it.
        self.start = {name: value + normal(value) * size(value) for name, value in own.items()}
        self._lines = {name: normal(value).sign() * size(value) for name, value in own.items()}
        for name, row in network.padding_rows().items():  # whose gradient torch hides on purpose
            self._lines[name][row] = 0.0
        self._f = self._outputs(self.start)
        self._mixture = normal(self._f)

    def _outputs(self, values: Mapping[str, Tensor]) -> Tensor:
        return self._network.outputs(values, self._x)

    def _moved(self, site: Site, step: float) -> dict[str, Tensor]:
        return self.start | {site.name: self.start[site.name] + step * self._lines[site.name]}

    @torch.enable_grad()
    def slopes(self, values: dict[str, Tensor], sites: list[Site]) -> dict[Site, float | None]:
        """None where autograd has no path to the site at all."""
        free = {site.name: values[site.name].clone().requires_grad_() for site in sites}
        total = (self._mixture * self._outputs(values | free)).sum()
        if not total.requires_grad:
            return dict.fromkeys(sites)
        gradients = torch.autograd.grad(total, list(free.values()), allow_unused=True)
        return {
            site: None if one is None else float((one * self._lines[site.name]).sum())
            for site, one in zip(sites, gradients, strict=True)
        }

    def fails(self, site: Site) -> bool:
        try:
            self.slopes(self.start, [site])
        except Exception:
            return True
        return False

    def differs(self, site: Site, slope: float) -> bool:
        """Whether finite differences disagree with the slope by far more than with each other."""
        estimates, rounding = [], _TOLERANCE**2 * float(self._f.norm())
        for step in _STEPS:
            ahead, behind = (self._outputs(self._moved(site, one)) for one in (step, -step))
            rates = (ahead - behind) / (2 * step)
            error = abs(float((self._mixture * rates).sum()) - slope)
            if not error > _TOLERANCE * float(rates.norm()) + rounding:
                return False
            estimates.append((rates, error))
        doubts = [(float((a - b).norm()), error) for (a, error), (b, _) in pairwise(estimates)]
        doubt, error = min(doubts)
        if not estimates[0][0].all():  # float32 may have swallowed the steps
            doubt += _FLOAT32_DOUBT * float((self._f - self._f.mean()).norm())
        return error > 5 * doubt

    def moves_unseen(self, site: Site) -> bool:
        """Whether the outputs change along a line that has no slope anywhere.

        An unused parameter changes nothing. A dead or saturated unit has a slope where it comes
        to life, which bisection finds.
        """

        def change(step: float) -> float:
            return float((self._outputs(self._moved(site, step)) - self._f).abs().max())

        least = _LEAST_CHANGE * float(self._f.abs().max())
        far = next((step for step in (1.0, _LEAP, -_LEAP) if change(step) > least), None)
        if far is None:
            return False
        near, half = 0.0, change(far) / 2
        for _ in range(_HALVINGS):
            middle = (near + far) / 2
            slope, is_past = (
                self.slopes(self._moved(site, middle), [site])[site],
                change(middle) > half,
            )
            if slope or (slope is None and is_past):
                return not slope
            near, far = (near, middle) if is_past else (middle, far)
        return True
