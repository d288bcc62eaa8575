"""`compare`, `suggest`, the plots and BoTorch, given a stack."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

import pbnn
from pbnn import plot
from pbnn._workflow.comparison import psis_loo
from tests.cases import expects_outside, quiet_fit
from tests.results.stacking.pools import HMC, LINE, SMALL, pooled, table, weighted

pytestmark = [pytest.mark.slow, expects_outside]


@pytest.fixture(scope="module")
def curves():
    X, y = pbnn.datasets.toy(60)
    models = pbnn.BNN(LINE, standardize=False), pbnn.BNN()
    return weighted([quiet_fit(one, X, y, pbnn.GPLimit()) for one in models], [1, 3])


def test_compare_scores_the_pool_on_new_rows_and_by_leaving_out(curves):
    X, y = pbnn.datasets.toy(30, seed=1)
    fits = {"stack": curves, "line": curves.members[0]}
    found = pbnn.compare(fits, X, y).loc["stack"]
    assert found["crps"] == curves.predict(X).score(y)["crps"]
    each = [psis_loo(one)[0] for one in curves.members]
    expected = special.logsumexp(each, axis=0, b=curves.weights[:, None]).mean()
    found = pbnn.compare(fits).loc["stack"]
    assert found["log_likelihood"] == pytest.approx(expected) and "weighed" in found["note"]


def test_suggestions_follow_the_weights(curves):
    candidates = pd.DataFrame({"x": [0.15, 0.25, 0.35]})
    own = [pbnn.suggest(one, candidates)["x"].item() for one in curves.members]
    assert own[0] != own[1]
    for weights, best in zip(([1, 1e-6], [1e-6, 1]), own, strict=True):
        assert pbnn.suggest(weighted(curves.members, weights), candidates)["x"].item() == best
    sized = pbnn.suggest(pooled("binomial"), table("binomial", 9, seed=3)[0], goal="learn", n=3)
    assert len(sized) == 3 and sized["mean"].notna().all()


def test_botorch_sees_the_pooled_mean_and_spread(curves):
    X = torch.tensor([[0.1], [0.25]], dtype=torch.float64, requires_grad=True)
    found = pbnn.botorch.BNNModel(curves).posterior(X)
    expected = curves.predict(X.detach())
    np.testing.assert_allclose(found.mean.detach()[:, 0], expected.mean, atol=1e-6)
    np.testing.assert_allclose(found.variance.detach()[:, 0], expected.epistemic_std**2, rtol=1e-3)
    (slopes,) = torch.autograd.grad(found.mean.sum(), X)
    np.testing.assert_allclose(slopes, curves.gradient(X.detach()).mean, atol=1e-2)


def test_curves_are_the_pools(curves):
    for draw in (plot.bands, lambda pool: plot.effect(pool, "x")):
        x, mean = draw(curves).lines[0].get_data()
        np.testing.assert_allclose(mean, curves.predict(x).mean)
    heights = np.array([line.get_ydata() for line in plot.functions(curves, n=8).lines[:8]])
    assert (np.abs(np.diff(heights, 2)).max(1) < 1e-4).sum() == 2  # straight, from the line


def test_pictures_of_classes_and_of_the_members():
    pool, X = pooled("categorical"), table("categorical")[0]
    assert plot.decision_surface(pool).images
    drawn = plot.softmax_scatter(pool, X[:1], n=2_000, outputs=True).collections
    shares = [one.get_offsets()[:, 1].mean() for one in drawn]
    np.testing.assert_allclose(shares, np.sort(pool.predict(X[:1]).probs[0])[::-1], atol=1e-6)
    assert len(plot.importance(pool).patches) == 2 and len(plot.relevance(pool).patches) == 4
    X, y = table("mixture")
    fits = [quiet_fit(pbnn.BNN(SMALL), X, y, method) for method in (pbnn.GPLimit(), HMC)]
    ax = plot.traces(weighted(fits, [3, 1]))
    assert ax.get_title() == "member 1, weight 0.25" and len(ax.lines) == 2
