"""What the posterior looks like: the inputs' roles, traces and the scatter of class scores."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special
from torch.utils._pytree import tree_map

from pbnn import Posterior, Stack, _checks
from pbnn._errors import ConvergenceWarning, InputError, InputWarning
from pbnn.plot.axes import axes, check_fit, chosen_target, classes_of, legend, literal


def _members(stack: Stack) -> dict[str, Posterior]:
    """Those that have some weight, heaviest first, by how a picture calls them."""
    weights = stack.weights
    order = [at for at in np.argsort(-weights, kind="stable") if weights[at]]
    return {f"member {at}, weight {weights[at]:.2f}": stack.members[at] for at in order}


def _relevances(posterior: Posterior | Stack) -> pd.DataFrame:
    if isinstance(posterior, Posterior):
        return posterior.relevance().to_frame()
    found = {}
    for name, member in _members(posterior).items():
        with suppress(InputError):  # not every method learns such scales
            found[name] = member.relevance()
    if not found:
        raise InputError("No member with any weight has learnt ARD scales. Use importance().")
    return pd.DataFrame(found).fillna(0.0)


def relevance(posterior: Posterior | Stack, *, most: int = 20, ax: Axes | None = None) -> Axes:
    """The `most` relevant input columns, as bars: for a stack, one for each member's own scale.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.diamonds()
        >>> posterior = pbnn.fit(pbnn.BNN(transform="log"), X[:80], y[:80], pbnn.GPLimit())
        >>> ax = pbnn.plot.relevance(posterior)
    """
    check_fit(posterior)
    table = _relevances(posterior)
    values = table.loc[table.iloc[:, 0].nlargest(_checks.whole("most", most)).index[::-1]]
    ax, height = axes(ax), 0.8 / table.shape[1]
    for at, (name, column) in enumerate(values.items()):
        places = np.arange(len(values)) + 0.4 - (at + 0.5) * height
        ax.barh(places, column.to_numpy(), height, color=f"C{at}", label=name)
    if isinstance(posterior, Stack):
        ax.legend(frameon=False)
    ax.set_yticks(range(len(values)), [literal(name) for name in values.index])
    ax.set_xlabel("relevance")
    return ax


def importance(posterior: Posterior | Stack, *, most: int = 20, ax: Axes | None = None) -> Axes:
    """The `most` important input columns, as bars with their 90% bounds.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.diamonds()
        >>> posterior = pbnn.fit(pbnn.BNN(transform="log"), X[:80], y[:80], pbnn.GPLimit())
        >>> ax = pbnn.plot.importance(posterior)
    """
    check_fit(posterior)
    table, ax = posterior.importance().head(_checks.whole("most", most))[::-1], axes(ax)
    ax.barh(range(len(table)), table["importance"], color="C0")
    ax.hlines(range(len(table)), table["lower"], table["upper"], color="black", linewidth=1)
    ax.set_yticks(range(len(table)), [literal(name) for name in table.index])
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel("change in the prediction")
    return ax


def traces(
    posterior: Posterior | Stack, *, row: int = 0, target: Any = None, ax: Axes | None = None
) -> Axes:
    """Each chain's prediction at one training row, draw by draw. Mixed chains overlap.

    Of a stack, it shows the heaviest member that has chains.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> model = pbnn.BNN(pbnn.MLP([5]))
        >>> ax = pbnn.plot.traces(pbnn.fit(model, X, y, pbnn.NUTS(draws=200)))
    """
    check_fit(posterior)
    title = ""
    if isinstance(posterior, Stack):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            members = _members(posterior).items()
            title, posterior = min(members, key=lambda one: one[1].diagnostics().max_rhat is None)
    X, y = posterior.training_data
    row = _checks.whole("row", row, 0, len(y) - 1)
    position, label = chosen_target(pd.DataFrame(y), target)
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # as the fit has warned
        means = posterior.mean_draws(tree_map(lambda part: part[row : row + 1], X))
    ax = axes(ax)
    for chain, values in enumerate(means.reshape(*means.shape[:2], -1)[..., position]):
        ax.plot(values, linewidth=0.6, alpha=0.8, label=f"chain {chain}")
    ax.set(xlabel="draw", ylabel=f"{label} at row {y.index[row]}")
    if title:
        ax.set_title(title, fontsize="medium")
    return ax


def softmax_scatter(
    posterior: Posterior | Stack,
    X: Any,
    *,
    n: int = 100,
    outputs: bool = False,
    classes: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """n draws of the softmax's inputs at each row of X, or with `outputs` of its outputs.

    Only the leading `classes` are shown. Where their clouds overlap, the fit is unsure.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> import pbnn
        >>> X, y = load_iris(return_X_y=True)
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Categorical())
        >>> ax = pbnn.plot.softmax_scatter(pbnn.fit(model, X, y, pbnn.Laplace()), X[::15])
    """
    check_fit(posterior)
    if not (labels := classes_of(pd.DataFrame(posterior.training_data[1]))):
        raise InputError("softmax_scatter is for classes. For numbers, use functions().")
    if isinstance(posterior, Stack):  # its members' outputs differ in kind, but all give these
        logits = np.log(posterior.mean_draws(X, draws=_checks.whole("n", n))[0].clip(min=1e-300))
        logits -= logits.mean(-1, keepdims=True)
    else:
        logits = posterior.sample_functions(X, n)
    if logits.ndim == 2 and len(labels) > 2:
        raise InputError("softmax_scatter needs an output for each class. Use effect().")
    if logits.ndim == 2:  # Bernoulli's one logit is the second class's lead over the first
        logits = np.stack([-logits / 2, logits / 2], axis=-1)
    probs = special.softmax(logits, axis=-1)
    leading = np.argsort(-probs.mean((0, 1)))[: _checks.whole("classes", classes)]
    ax, rows, handles = axes(ax), np.arange(logits.shape[1]), []
    for place, index in enumerate(leading):
        across = np.tile(rows + 0.6 * ((place + 0.5) / len(leading) - 0.5), n)
        values = (probs if outputs else logits)[..., index].ravel()
        handles.append(ax.scatter(across, values, marker="_", s=60, alpha=0.35))
    legend(
        ax,
        handles,
        [labels[index] for index in leading],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
    )
    ax.set(xlabel="row", ylabel="softmax output" if outputs else "softmax input")
    return ax
