"""Gaussian weight priors, and scales that are either fixed or learnt."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._settings import Settings, located


def fixed_scale(name: str, value: Any) -> float:
    _checks.between(name, value, 0.0)
    return _checks.between(name, value, 1e-100, 1e100)


@dataclass(frozen=True, repr=False)
class Learned(Settings):
    """A scale that is learnt from the data: precision ~ Gamma(shape, rate=shape × scale²).

    `scale` acts as a soft floor and a small `shape` makes the prior vague. Whichever is left
    out takes the default of its role: 0.3 and 0.5 for weights and biases, 0.003 and 0.1 for noise
    (whose floor is higher on a few rows), and 0.1 and 0.5 for the gaps of `Ordinal`.

    Examples:
        >>> import pbnn
        >>> likelihood = pbnn.Gaussian(pbnn.Learned(1e-5))  # for data with almost no noise
        >>> likelihood.noise
        Learned(scale=1e-05, shape=0.1)
    """

    scale: float | None = None
    _: KW_ONLY
    shape: float | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            self._check("scale", fixed_scale)
        if self.shape is not None:
            self._check("shape", _checks.between, 0.0)


Scale = float | Learned

WEIGHT_DEFAULT = Learned(0.3, shape=0.5)
NOISE_DEFAULT = Learned(0.003, shape=0.1)


class OutputPrior(NamedTuple):
    """Fixed scales, in place of the default learnt ones, for the weights into some outputs."""

    name: str  # of their groups, as in "weight_3(shape)"
    weight: float | None = None  # None leaves them in their layer's group
    bias: float | None = None


def checked_scale(name: str, value: Any, default: Learned) -> Scale:
    """Defaults are written out here, so that an archive outlives a retuning of them."""
    if isinstance(value, Learned):
        return Learned(value.scale or default.scale, shape=value.shape or default.shape)
    if isinstance(value, str) or value is None or value is Learned:
        raise InputError(f'{name} must be a number or Learned() (TOML: "learned"), not {value!r}.')
    return fixed_scale(name, value)


def parse_scale(key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        with located(key):
            return Learned._from_dict(value)
    return Learned() if value == "learned" else value


@dataclass(frozen=True, repr=False, kw_only=True)
class Prior(Settings):
    """Zero-mean Gaussian priors on the weights, whose scales are standard deviations.

    Args:
        weight: the scale of the weights, and under `groups="shared"` of the biases too.
        bias: the scale of the biases.
        groups: which weights share a scale. "shared": all. "layer": each layer's weights, and
            each layer's biases. "ard": as "layer", with one scale per input column in the first
            layer. "auto": "ard" for an `MLP`, "layer" for a module.
        fan_in: divide a weight's scale by the square root of its layer's input width.
        scales: those of single groups, fixed or `Learned`, named as in `Posterior.hyperparameters`.

    With a module, "ard" needs the table to go straight into a linear layer.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> prior = pbnn.Prior(groups="layer", scales={"bias_2": 10.0})
        >>> posterior = pbnn.fit(pbnn.BNN(prior=prior), X, y, pbnn.GPLimit())
        >>> list(posterior.hyperparameters)
        ['weight_1', 'bias_1', 'weight_2', 'bias_2', 'noise']
    """

    weight: Scale = Learned()
    bias: Scale = Learned()
    groups: str = "auto"
    fan_in: bool = True
    scales: Mapping[str, Scale] | Iterable[tuple[str, Scale]] = ()

    def __post_init__(self) -> None:
        self._check("weight", checked_scale, WEIGHT_DEFAULT)
        self._check("bias", checked_scale, WEIGHT_DEFAULT)
        self._check("groups", _checks.one_of, ("auto", "shared", "layer", "ard"))
        self._check("fan_in", _checks.flag)
        try:
            named = dict(self.scales)
        except (TypeError, ValueError):
            raise InputError(f"scales must map names to numbers, not {self.scales!r}.") from None
        pairs = (
            (str(key), checked_scale(f"scales[{key!r}]", scale, WEIGHT_DEFAULT))
            for key, scale in named.items()
        )
        self._set("scales", tuple(sorted(pairs)))
        if self.groups == "shared" and self.bias not in (self.weight, WEIGHT_DEFAULT):
            raise InputError(
                'bias cannot differ from weight under groups="shared". Use groups="layer".'
            )

    def __repr__(self) -> str:
        return super().__repr__().replace(f"scales={self.scales!r}", f"scales={dict(self.scales)}")

    def _to_dict(self) -> dict[str, Any]:
        named = dict(self.scales)
        learnt = {key: one._to_dict() for key, one in named.items() if isinstance(one, Learned)}
        return super()._to_dict() | {"scales": named | learnt}

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        if key == "scales" and isinstance(value, Mapping):
            return {name: parse_scale(name, scale) for name, scale in value.items()}
        return parse_scale(key, value) if key in ("weight", "bias") else value
