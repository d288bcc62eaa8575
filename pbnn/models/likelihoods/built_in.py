"""What the built-in likelihoods share: names for files, and a noise scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._errors import InputError, counted
from pbnn._settings import Settings
from pbnn.models.likelihoods.base import Likelihood
from pbnn.models.priors import NOISE_DEFAULT, Scale, checked_scale, fixed_scale, parse_scale

LIKELIHOODS: dict[str, type["BuiltInLikelihood"]] = {}
_FEW_ROWS, _FEW_ROWS_NOISE = 5, 0.3  # the soft floor there, as a share of the targets' spread


class BuiltInLikelihood(Settings, Likelihood):
    """A likelihood that files can describe. Its `_name` enters it in `LIKELIHOODS`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name := vars(cls).get("_name"):
            LIKELIHOODS[name] = cls

    def log_prob(self, f: Tensor, y: Tensor) -> Tensor:
        distribution = self.distribution(f)
        return distribution.log_prob(self.as_event(y, distribution))

    def cell_log_probs(self, f: Tensor, y: Tensor) -> Tensor:
        if not self.is_cellwise:
            return super().cell_log_probs(f, y)
        return self.distribution(f).base_dist.log_prob(y)

    def _to_dict(self) -> dict[str, Any]:
        return {"kind": self._name} | super()._to_dict()


class NoisyLikelihood(BuiltInLikelihood):
    """Targets with one output each, and a noise scale for each or for all."""

    is_cellwise = standardizes_targets = True

    noise: Scale | Sequence[float]
    beta: Tensor  # the noise precisions, which `given` sets

    def _check_noise(self) -> None:
        if isinstance(self.noise, list | tuple):
            self._set("noise", tuple(fixed_scale("noise", scale) for scale in self.noise))
        else:
            self._check("noise", checked_scale, NOISE_DEFAULT)

    def bind(self, targets: TargetEncoder, sizes: TargetSizes) -> Self:
        return self._with(outputs=len(targets.names), noise=self._noise_for(sizes, targets))

    def _noise_for(self, sizes: TargetSizes, targets: TargetEncoder) -> Scale | Sequence[float]:
        """A few rows are easily fitted exactly, and the default hyperprior would believe it."""
        if self.noise != NOISE_DEFAULT or targets.kind != "real":
            return self.noise
        spread = min(1.0, float(sizes.spread.min()))
        floor = _FEW_ROWS_NOISE * spread * min(1.0, _FEW_ROWS / int(sizes.rows[0])) ** 3
        return replace(NOISE_DEFAULT, scale=max(floor, NOISE_DEFAULT.scale or 0))

    def noise_scales(self, targets: TargetEncoder) -> dict[str, Scale]:
        if not isinstance(self.noise, Sequence):
            return dict.fromkeys(targets.names, self.noise)
        if len(self.noise) != len(targets.names):
            raise InputError(
                f"noise has {counted(len(self.noise), 'scale')}, but y has "
                f"{counted(len(targets.names), 'column')}."
            )
        return dict(zip(targets.names, self.noise, strict=True))

    def given(self, beta: Tensor) -> Self:
        return self._with(beta=beta)

    def _precision(self, beta: Tensor) -> Tensor:
        """Of the noise and any known error together."""
        if isinstance(self.known_variance, Tensor):
            return 1 / (1 / beta + self.known_variance)
        return beta

    def restore_outputs(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        return targets.restore(f)

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        return parse_scale(key, value) if key == "noise" else value
