"""The likelihoods as users declare them. `_families` holds their mathematics."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError, counted, listing
from pbnn._settings import Settings
from pbnn._tables._targets import TargetEncoder, TargetKind
from pbnn.models import _families
from pbnn.models._priors import (
    NOISE_DEFAULT,
    Learned,
    Scale,
    checked_scale,
    fixed_scale,
    parse_scale,
)


class Likelihood(Settings):
    _kind: ClassVar[str]
    _targets: ClassVar[TargetKind] = "real"

    @abstractmethod
    def _bind(self, targets: TargetEncoder, y: Tensor) -> _families.Family: ...

    def _noise_scales(self, targets: TargetEncoder) -> dict[str, Scale]:
        return {}

    def _to_dict(self) -> dict[str, Any]:
        return {"kind": self._kind} | super()._to_dict()


class NoisyLikelihood(Likelihood):
    """A likelihood with a noise scale: one for each target, or one for all."""

    noise: Scale | Sequence[float]

    def _check_noise(self) -> None:
        if isinstance(self.noise, list | tuple):
            self._set("noise", tuple(fixed_scale("noise", scale) for scale in self.noise))
        else:
            self._check("noise", checked_scale, NOISE_DEFAULT)

    def _noise_scales(self, targets: TargetEncoder) -> dict[str, Scale]:
        if not isinstance(self.noise, Sequence):
            return dict.fromkeys(targets.names, self.noise)
        if len(self.noise) != len(targets.names):
            raise InputError(
                f"noise has {counted(len(self.noise), 'scale')}, but y has "
                f"{counted(len(targets.names), 'column')}."
            )
        return dict(zip(targets.names, self.noise, strict=True))

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        return parse_scale(key, value) if key == "noise" else value


@dataclass(frozen=True, repr=False)
class Gaussian(NoisyLikelihood):
    """y ~ N(f, noise²), for one or several real targets.

    Args:
        noise: the standard deviation: fixed, fixed per target (a list), or `Learned`.
        shared: learn one noise for all targets, in standardised units when standardising.
    """

    _kind = "gaussian"
    noise: Scale | Sequence[float] = Learned()
    _: KW_ONLY
    shared: bool = False

    def __post_init__(self) -> None:
        self._check_noise()
        self._check("shared", _checks.flag)
        if self.shared and isinstance(self.noise, Sequence):
            raise InputError("noise must be a single scale when shared is true.")

    def _noise_scales(self, targets: TargetEncoder) -> dict[str, Scale]:
        scales = super()._noise_scales(targets)
        return {"shared": scales[targets.names[0]]} if self.shared else scales

    def _bind(self, targets: TargetEncoder, y: Tensor) -> _families.Family:
        return _families.GaussianFamily(len(targets.names))


@dataclass(frozen=True, repr=False)
class StudentT(NoisyLikelihood):
    """y = f + noise × t(df), for real targets with outliers.

    Args:
        df: the degrees of freedom, above 2 so that the variance is finite.
        noise: the scale, given as for `Gaussian`.
    """

    _kind = "student-t"
    df: float = 4.0
    noise: Scale | Sequence[float] = Learned()

    def __post_init__(self) -> None:
        self._check("df", _checks.between, 2.0)
        self._check_noise()

    def _bind(self, targets: TargetEncoder, y: Tensor) -> _families.Family:
        return _families.StudentTFamily(len(targets.names), self.df)


@dataclass(frozen=True, repr=False)
class Heteroscedastic(Likelihood):
    """y ~ N(f, (softplus(s) + floor)²): the network gives all the means f, then all the s.

    The floor is 0.001 once standardised, and for whole numbers at least their rounding error.
    """

    _kind = "heteroscedastic"

    def _bind(self, targets: TargetEncoder, y: Tensor) -> _families.Family:
        # Without the rounding error, the density grows spikes at the commonest whole numbers.
        values = targets.restore(y.cpu().numpy())
        is_whole = (np.abs(values - values.round()) < 1e-6).all(0) & values.round().any(0)
        floor = np.maximum(1e-3, is_whole * 12**-0.5 / np.array(targets.scale))
        return _families.HeteroscedasticFamily(2 * len(targets.names), y.new_tensor(floor))


@dataclass(frozen=True, repr=False)
class Poisson(Likelihood):
    """y ~ Poisson(exp f), for counts. When standardising, f is relative to the mean count."""

    _kind = "poisson"
    _targets = "count"

    def _bind(self, targets: TargetEncoder, y: Tensor) -> _families.Family:
        return _families.PoissonFamily(len(targets.names), y.new_tensor(targets.log_rate))


@dataclass(frozen=True, repr=False)
class Bernoulli(Likelihood):
    """Two classes, of which the second in sorted order has the probability sigmoid(f)."""

    _kind = "bernoulli"
    _targets = "class"

    def _bind(self, targets: TargetEncoder, y: Tensor) -> _families.Family:
        if len(targets.classes) > 2:
            raise InputError(
                f"Bernoulli() takes two classes, but the target {targets.names[0]!r} has "
                f"{len(targets.classes)}: {listing(targets.classes, 5)}. Use Categorical()."
            )
        return _families.BernoulliFamily(1)


@dataclass(frozen=True, repr=False)
class Categorical(Likelihood):
    """Two or more classes, with the probabilities softmax(f) in sorted order."""

    _kind = "categorical"
    _targets = "class"

    def _bind(self, targets: TargetEncoder, y: Tensor) -> _families.Family:
        return _families.CategoricalFamily(len(targets.classes))


LIKELIHOODS: dict[str, type[Likelihood]] = {
    likelihood._kind: likelihood
    for likelihood in (Gaussian, StudentT, Heteroscedastic, Poisson, Bernoulli, Categorical)
}
