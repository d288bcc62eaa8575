"""Automatic relevance determination: what each input column's learnt scale says of it."""

import numpy as np
import pandas as pd
import torch

from pbnn._data.outline import Outline
from pbnn._errors import InputError
from pbnn._results.approximation import Approximation
from pbnn.models.layers import LinearPath

_MAX_ROWS = 2_000  # at which the linear effects are measured
_RIDGE = 0.01  # of a row's worth; it shares an effect between collinear columns


@torch.no_grad()
def by_column(approximation: Approximation, outline: Outline) -> pd.Series:
    model, (alpha, _) = approximation.model, approximation.precisions()
    groups, inputs, network = list(model.prior.input_groups), model.inputs, model.network
    if not (approximation.learns_prior and model.prior.precisions.learned[groups].any()):
        raise InputError(
            'This fit learnt no relevance. That takes Prior(groups="ard") with a Learned '
            "weight scale, and any method but Dropout."
        )
    sizes = alpha[groups].rsqrt().numpy() * inputs.without_groups(outline.feature_spreads)
    found = np.array([np.linalg.norm(sizes[span]) for span in inputs.spans])
    bins = model.prior.bin_groups  # whose features have a spread of one in all
    found = np.hypot(
        found,
        [float(alpha[bins[one.name]]) ** -0.5 if one.name in bins else 0.0 for one in inputs.used],
    )
    if any(isinstance(layer, LinearPath) for layer in network.layers):
        # A column with a linear effect needs no hidden unit. So the scales only share out what
        # a linear function leaves over, and each column's own slope is added.
        linear, nonlinear = _effects(approximation, outline.donors)
        found = np.hypot(linear, nonlinear * found / np.linalg.norm(found))
    series = pd.Series(found, [one.name for one in inputs.used], name="relevance")
    series = series.reindex([one.name for one in inputs.columns if not one.role], fill_value=0.0)
    return series.drop([column.name for column in inputs.groups])


def _effects(approximation: Approximation, features: np.ndarray) -> tuple[np.ndarray, float]:
    """The spread in the mean output of each column's linear part, and of the remainder."""
    x = features[:: 1 + len(features) // _MAX_ROWS]
    outputs = approximation.outputs(torch.from_numpy(x.copy())).mean.mean(0)
    x = approximation.model.inputs.reals(x)
    f, x = approximation.model.likelihood.outputs.identified(outputs).numpy(), x - x.mean(0)
    slopes = np.linalg.solve(x.T @ x / len(x) + _RIDGE * np.eye(x.shape[1]), x.T @ f / len(x))
    spans = approximation.model.inputs.spans
    linear = np.sqrt([(x[:, span] @ slopes[span]).var(0).sum() for span in spans])
    return linear, float((f - x @ slopes).var(0).sum() ** 0.5)
