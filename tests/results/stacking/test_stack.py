"""What can be stacked, the verdict on a stack, and how one goes on."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pbnn
from pbnn._results.result import Interrupted
from pbnn._results.stacking.judging import Judged, computation
from tests.cases import expects_outside, quiet_fit
from tests.results.stacking.pools import (
    HMC,
    LAPLACE,
    LINE,
    MEMBERS,
    pooled,
    quiet_stack,
    table,
    weighted,
)

pytestmark = [expects_outside, pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")]
X, Y = table("mixture")


def line(X=X, y=Y, likelihood=None, method=None, **given):
    model = pbnn.BNN(LINE, likelihood or pbnn.Gaussian())
    return quiet_fit(model, X, y, method or pbnn.GPLimit(), **given)


def changed(values, row):
    values = values.copy()
    values[row] += 1e-6
    return values


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda: line(X[1:], Y[1:]), "one has 48 and the other 47"),
        (lambda: line(X[::-1], Y[::-1]), "y differs, first in row 0"),
        (lambda: line(y=changed(Y, 7)), "y differs, first in row 7"),
        (lambda: line(changed(X, 9)), "column 'x0' differs, first in row 9"),
        (lambda: line(X[:, :1]), "one reads 'x0', 'x1' and the other 'x0'"),
        (lambda: line(y_std=0.1), "only one has y_std"),
        (lambda: line(y=np.column_stack([Y, Y])), "different targets"),
        (lambda: line(y=Y.round(), likelihood=pbnn.Poisson()), "predicts densities and Poisson"),
        (lambda: pbnn.sample_prior(pbnn.BNN(LINE), X, Y), "Member 1 holds draws from the prior"),
        (lambda: "fit", "member 1 is a str"),
    ],
)
def test_what_cannot_be_stacked_is_refused_with_the_reason(other, reason):
    with pytest.raises(pbnn.InputError, match=reason):
        pbnn.stack([line(), other()])


@pytest.mark.slow
def test_a_probability_of_zero_is_not_weighed_against_a_density():
    with pytest.raises(pbnn.InputError, match="exactly 0, to which Hurdle"):
        pbnn.stack([line(*table("hurdle")), pooled("hurdle").members[0]])


def test_members_keep_their_order_and_names():
    X, y = table("mixture", 200)
    first, second = line(X, y), line(X, y, pbnn.Gaussian(0.001))
    pool = pbnn.stack({"<loose>": first, "tight": second})
    assert pool.members == (first, second) and pool.weights.tolist() == [1.0, 0.0]
    assert "member tight    weight 0.00, misfit: MLP([]), Gaussian(noise=0.001)" in repr(pool)
    assert "&lt;loose&gt;" in pool._repr_html_()
    assert pbnn.stack([pool, first]).weights.round(3).tolist() == [0.5, 0.0, 0.5]
    pd.testing.assert_frame_equal(pool.predict(X).to_frame(), first.predict(X).to_frame())
    pd.testing.assert_frame_equal(pool.check(), first.check())
    pd.testing.assert_frame_equal(pool.importance(), first.importance())
    for wrong in ([], first):
        with pytest.raises(pbnn.InputError, match="stack"):
            pbnn.stack(wrong)
    with pytest.raises(pbnn.InputError, match=r"stack.members\[0\].to_arviz"):
        pool.to_arviz()
    assert not hasattr(pool, "guide") and not hasattr(pool, "nothing")


def test_the_verdict_counts_members_by_their_weights():
    good, bad = pbnn.Diagnostics("converged", ""), pbnn.Diagnostics("failed", "Raise warmup.")
    figures = {"settled_apart": True, "disagreement": 0.0, "disagreement_away": 0.0}
    apart = replace(bad, details=figures)

    def judged(*members):
        return computation([Judged(str(at), *one, 4) for at, one in enumerate(members)])

    assert judged((0.5, good), (0.5, good)).verdict == "converged"
    assert judged((0.96, good), (0.04, bad)).verdict == "usable"
    assert judged((0.6, good), (0.4, bad)).advice.endswith(
        "failed. Member 1: Raise warmup. For auto_fit, raise effort."
    )
    assert judged((1.0, apart)).verdict == "failed"
    assert judged((0.5, apart), (0.5, apart)).verdict == "usable"
    far = replace(bad, details=figures | {"disagreement": 10.0})
    assert judged((0.5, far), (0.5, apart)).verdict == "failed"
    sampled = [(0.25, replace(good, details={"mcse_share": one})) for one in (0.12, 0.16)]
    assert judged((0.5, good), *sampled).details["mcse_share"] == pytest.approx(0.05)


@pytest.mark.slow
def test_the_checks_are_of_the_pool():
    """The noise is narrow or wide, so each member is a misfit, and only the right mix is not."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 1))
    y = 200 + X[:, 0] + rng.normal(size=1_500) * rng.choice([0.6, 3.0], 1_500)
    models = (
        pbnn.BNN(LINE, pbnn.Gaussian(0.6 / y.std())),
        pbnn.BNN(LINE, pbnn.Gaussian(3.0 / y.std()), transform="log"),
    )
    members = [quiet_fit(one, X, y, LAPLACE) for one in models]
    assert [one._diagnostics.verdict for one in members] == ["misfit", "misfit"]
    pool = quiet_stack(members)
    assert pool.weights[0] == pytest.approx(0.5, abs=0.1) and pool.check()["ok"].all()
    with pytest.warns(pbnn.ConvergenceWarning, match="Mend the heaviest member"):
        assert weighted(members, [9, 1]).diagnostics().verdict == "misfit"


@pytest.mark.slow
@pytest.mark.parametrize("name", MEMBERS)
def test_every_kind_is_weighed_checked_and_pickled(name):
    pool, X = quiet_stack(pooled(name).members), table(name, 3, seed=3)[0]
    assert pool.weights.sum() == pytest.approx(1) and (pool.weights >= 0).all()
    assert pooled(name).check().filter(regex="^(total|against a const)", axis=0)["ok"].all()
    copy = pickle.loads(pickle.dumps(pool))
    assert repr(copy) == repr(pool)
    pd.testing.assert_frame_equal(copy.predict(X).to_frame(), pool.predict(X).to_frame())


@pytest.mark.slow
def test_an_update_is_of_every_member_and_repeats():
    pool, (X, y) = quiet_stack([line(), line(method=HMC)]), table("mixture", 6, seed=3)
    X[0, 0] = np.nan
    with pytest.warns(pbnn.InputWarning, match="missing") as caught:
        updated = pool.update(X, y, seed=1)
    assert sum("missing" in str(one.message) for one in caught) == 1
    assert [len(one.training_data[1]) for one in (updated, *updated.members, pool)] == [54] * 3 + [
        48
    ]
    with pytest.warns(pbnn.InputWarning):
        np.testing.assert_array_equal(pool.update(X, y, seed=1).weights, updated.weights)
    np.testing.assert_array_equal(quiet_stack(updated.members).weights, updated.weights)
    assert (updated.weights != pool.weights).all()


@pytest.mark.slow
def test_a_row_that_one_member_refuses_stops_the_update_before_any_work(monkeypatch):
    pool = pooled("mixture")
    monkeypatch.delattr(pbnn.Posterior, "_updated")
    with pytest.raises(pbnn.InputError, match="has no logarithm"):
        pool.update(X[:2] + 0.1, [3.0, -1.0])


@pytest.mark.slow
def test_extending_lengthens_the_chains_and_keeps_the_rest():
    pool = quiet_stack([line(), line(method=HMC)])
    longer = pool.extend(5)
    assert longer.members[0] is pool.members[0]
    np.testing.assert_array_equal(
        *(one.mean_draws(X) for one in (longer.members[1], pool.members[1].extend(5)))
    )
    with pytest.raises(pbnn.InputError, match="no member has any"):
        quiet_stack([line()]).extend(5)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["_extended", "_updated"])
@pytest.mark.parametrize("has_draws", [False, True])
def test_ctrl_c_keeps_the_members_that_have_finished(step, has_draws, monkeypatch):
    pool, work = (
        quiet_stack([line(method=HMC, seed=seed) for seed in range(3)]),
        getattr(pbnn.Posterior, step),
    )

    def interrupted(self, *arguments):
        if self is pool.members[1]:
            raise Interrupted(work(self, *arguments)) if has_draws else KeyboardInterrupt
        return work(self, *arguments)

    monkeypatch.setattr(pbnn.Posterior, step, interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        pool.extend(5) if step == "_extended" else pool.update(*table("mixture", 6, seed=3))
    kept = caught.value.kept
    assert np.isfinite(kept.predict(X).mean).all()
    if step == "_extended":
        lengths = [one.mean_draws(X[:1]).shape[1] for one in kept.members]
        assert lengths == [25, 20 + 5 * has_draws, 20]
    else:
        assert [len(one.training_data[1]) for one in kept.members] == [54]
