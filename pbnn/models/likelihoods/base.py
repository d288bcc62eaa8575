"""What a user writes to define a likelihood. `bound.py` has what the methods call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from pyro.distributions import Distribution
from torch import Tensor

from pbnn._data.target_values import TargetKind
from pbnn._settings import described
from pbnn.models.likelihoods import numerical


class Likelihood(ABC):
    """The distribution of a row's target, given the network's output there.

    A subclass gives `outputs` and `distribution`. Its targets stay in the user's units.
    It may also set `target_kind` and `parameters`, and give `information`.
    What varies from row to row is an output: `pyro.sample` and `pyro.param` are refused.

    Quantiles come from the distribution's `cdf`, or more slowly from draws. If its moments are
    infinite, the median and the spread of the middle half stand in, with a warning.

    A subclass of a built-in likelihood keeps that one's outputs, standardised units and parameters,
    and may declare more. Its `distribution` may call `super().distribution(f)`, or take a parameter
    by name, such as `noise`, of shape (..., rows, targets). With a distribution of its own it no
    longer runs compiled, and takes no exposure or trials.

    Attributes:
        outputs: the number of the network's outputs.
        target_kind: "real", "count", or "class" for labels, which the distribution sees as
            their positions 0, 1, ... in sorted order.
        parameters: what is the same for every row, by name: each a Pyro distribution, which is the
            prior of a value to learn, or a fixed number.
            A prior must be continuous, over one number or a vector. The samplers and SVI give the
            value's posterior; Laplace and dropout choose one value, and leave its doubt out. To
            load a fit of a model that `BNN.fix` made, pass that model's `likelihood`.

    Examples:
        >>> import pyro.distributions as dist
        >>> import pbnn
        >>> class Gamma(pbnn.Likelihood):
        ...     outputs = 1
        ...     parameters = {"shape": dist.Gamma(2.0, 0.5)}
        ...
        ...     def distribution(self, f, shape):
        ...         return dist.Gamma(shape, shape / f[..., 0].exp())
        >>> model = pbnn.BNN(pbnn.MLP(()), Gamma())
        >>> posterior = pbnn.fit(model, [1, 2, 3, 4], [0.3, 1.4, 0.9, 2.5], pbnn.Laplace())
        >>> print(posterior.hyperparameters["shape"] > 1, posterior.predict([2]).interval()[0] > 0)
        True [ True]
    """

    outputs: int
    target_kind: ClassVar[TargetKind] = "real"
    parameters: Mapping[str, Any] = {}

    @abstractmethod
    def distribution(self, f: Tensor, **parameters: Any) -> Distribution:
        """From f, (..., rows, outputs), a Pyro distribution with the batch shape (..., rows).

        Its event is a number for one target, or a vector with an entry for each. Each of
        `parameters` is a further argument, of shape (..., rows) as `f[..., 0]` is.
        """

    def information(self, f: Tensor, **parameters: Any) -> Tensor:
        """The Fisher information about f, which is Laplace's curvature.

        For f of shape (rows, outputs) it is (rows, outputs, outputs), or if it is diagonal just
        (rows, outputs). By default it is worked out numerically.
        """
        return numerical.fisher_information(partial(self.distribution, **parameters), f)

    def __repr__(self) -> str:
        return described(self)
