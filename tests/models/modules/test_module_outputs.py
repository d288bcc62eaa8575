"""Modules whose outputs a likelihood would misread."""

import re

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from torch import nn
from torch.nn.functional import softplus

import pbnn
from tests.cases import expects_misfit, quiet_fit
from tests.models.modules.written import SHORT, Written

KEEP, NOISY = pbnn.Laplace(refit=False), pbnn.Heteroscedastic()
ROWS = 500
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("seeded_torch")]


def inputs(seed=0, rows=ROWS):
    return np.random.default_rng(seed).uniform(-1, 1, (rows, 2))


def line(X):
    return 1.5 * X[:, 0] - X[:, 1]


def noise(X, scale):
    return scale * np.exp(0.5 * X[:, 1])


def noisy(scale, seed=0):
    X = inputs(seed)
    return X, np.random.default_rng(seed + 100).normal(line(X), noise(X, scale))


def ending(module, last):
    return Written(lambda p, x: last(p.net(x)), net=module)


def cubic(x):
    return torch.cat([x, x**2, x**3], 1)


def trained_to(X, outputs):
    """A module whose outputs at X are these, as nearly as a cubic can make them."""
    outputs, last = np.column_stack(outputs), nn.Linear(6, len(outputs)).double()
    design = np.column_stack([cubic(torch.tensor(X)), np.ones(len(X))])
    solution = torch.tensor(np.linalg.lstsq(design, outputs)[0])
    last.weight.data, last.bias.data = solution[:-1].T.contiguous(), solution[-1]
    return Written(lambda p, x: p.last(cubic(x)), last=last)


def before_softplus(sd):
    return np.log(np.expm1(sd))


def assert_covers(posterior, X, y):
    lower, upper = posterior.predict(X).interval(0.9)
    assert abs(((lower < y) & (y < upper)).mean() - 0.9) < 5 * np.sqrt(0.09 / y.size)


def as_advised(module, message):
    """The wrapper that a message describes, from its own formulas."""
    means, noises = map(eval, re.findall(r"f\[:, (\[.*?\])\]", message))
    to_s, to_sd = re.search(r"with s = (.*) and sd = (.*), or", message).groups()

    def last(f):
        sd = eval(to_sd, {"torch": torch, "softplus": softplus, "o": f[:, noises]})
        return torch.cat([f[:, means], eval(to_s, {"torch": torch, "sd": sd})], 1)

    return ending(module, last)


@pytest.mark.parametrize(
    ("name", "link", "scale"),
    [
        ("a log variance", lambda sd: 2 * np.log(sd), 0.2),
        ("a log variance", lambda sd: 2 * np.log(sd), 1.0),
        ("a log sd", np.log, 2.0),
        ("a log precision", lambda sd: -2 * np.log(sd), 0.5),
        ("an sd", lambda sd: sd, 0.3),
        ("a variance", np.square, 3.0),
        ("a precision", lambda sd: sd**-2, 0.4),
    ],
)
def test_another_link_of_the_noise_is_named_and_the_advice_works(name, link, scale):
    X, y = noisy(scale)
    module = trained_to(X, [line(X), link(noise(X, scale))])
    with pytest.raises(pbnn.InputError, match=rf"is {name}\. .* softplus\(s\)") as refusal:
        pbnn.fit(pbnn.BNN(module, NOISY), X, y, KEEP)
    posterior = pbnn.fit(pbnn.BNN(as_advised(module, str(refusal.value)), NOISY), X, y, KEEP)
    assert_covers(posterior, *noisy(scale, seed=1))


@pytest.mark.parametrize("order", [[1, 0], [0, 2, 1, 3], [2, 0, 3, 1], [2, 3, 0, 1]], ids=str)
def test_swapped_or_interleaved_outputs_are_named_and_the_advice_works(order):
    count = len(order) // 2

    def rows(seed):
        X = inputs(seed)
        means = np.column_stack([line(X), 3 + X[:, 1]])[:, :count]
        sd = np.column_stack([noise(X, 0.2), noise(X, 0.6)])[:, :count]
        return X, np.random.default_rng(seed + 100).normal(means, sd), means, sd

    X, y, means, sd = rows(0)
    module = trained_to(X, list(np.hstack([means, before_softplus(sd)]).T[order]))
    with pytest.raises(pbnn.InputError, match="all the means and then all the s") as refusal:
        pbnn.fit(pbnn.BNN(module, NOISY), X, y, KEEP)
    posterior = pbnn.fit(pbnn.BNN(as_advised(module, str(refusal.value)), NOISY), X, y, KEEP)
    assert_covers(posterior, *rows(1)[:2])


@pytest.mark.parametrize(("factor", "word"), [(0.3, "narrow"), (12.0, "wide")])
def test_a_link_that_has_no_name_is_refused_too(factor, word):
    X, y = noisy(900.0)
    module = trained_to(X, [line(X), factor * noise(X, 900.0)])
    with pytest.raises(pbnn.InputError, match=rf"far too {word}.*softplus\(s\)"):
        pbnn.fit(pbnn.BNN(module, NOISY), X, y, KEEP)


def with_noise(module, link):
    return ending(module, lambda f: torch.cat([f[:, :1], link(f[:, 1:])], 1))


POSITIVE = {
    "softplus": softplus,
    "softplus and epsilon": lambda o: softplus(o) + 0.05,
    "exp": torch.exp,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "elu": lambda o: nn.functional.elu(o) + 1,
    "square": torch.square,
    "abs": torch.abs,
}


@pytest.mark.parametrize(
    ("link", "method"),
    [*((link, KEEP) for link in POSITIVE), *(("softplus", one) for one in SHORT.values())],
    ids=str,
)
def test_a_noise_that_cannot_get_small_is_refused_by_every_method(link, method):
    module = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    with pytest.raises(pbnn.InputError, match=r"output 1 stays above.*softplus\(s\).*expm1"):
        pbnn.fit(pbnn.BNN(with_noise(module, POSITIVE[link]), NOISY), *noisy(0.2), method)


@pytest.mark.parametrize("method", [KEEP, pbnn.Laplace(guard=False)], ids=str)
def test_the_advice_for_a_positive_noise_works(method):
    X, y = noisy(0.2)
    module = with_noise(trained_to(X, [line(X), np.log(noise(X, 0.2))]), torch.exp)
    wrapped = with_noise(module, lambda sd: sd + torch.log(-torch.expm1(-sd)))
    assert_covers(pbnn.fit(pbnn.BNN(wrapped, NOISY), X, y, method), *noisy(0.2, seed=1))


class LogVariance(pbnn.Likelihood):
    outputs = 2

    def distribution(self, f):
        return dist.Normal(f[..., 0], (f[..., 1] / 2).exp())


def test_a_likelihood_of_ones_own_gives_the_link_and_is_checked_too():
    X, y = noisy(0.2)
    right = trained_to(X, [line(X), 2 * np.log(noise(X, 0.2))])
    posterior = pbnn.fit(pbnn.BNN(right, LogVariance()), X, y, KEEP)
    predictive = posterior.predict(X)
    np.testing.assert_allclose(predictive.aleatoric_std, noise(X, 0.2), rtol=0.05)
    with pytest.raises(pbnn.InputError, match="worse than a constant"):
        pbnn.fit(pbnn.BNN(ending(right, lambda f: f.flip(1)), LogVariance()), X, y, KEEP)


@pytest.mark.parametrize(
    ("scale", "last", "prepare"),
    [
        (0.05, lambda s: s, lambda y: y),
        (0.2, lambda s: s + 0.7, lambda y: y),  # too wide, as dropout leaves it
        (0.2, lambda s: s.clamp(-7, 2), lambda y: y),
        (8.0, softplus, lambda y: y),  # where a second softplus changes nothing
        (0.8, lambda s: s, np.round),  # which raises the floor
        (0.2, lambda s: s, lambda y: y + 30 * (np.arange(len(y)) == 7)),
    ],
)
@expects_misfit
def test_a_right_noise_is_kept(scale, last, prepare):
    X, y = noisy(scale)
    module = with_noise(trained_to(X, [line(X), before_softplus(noise(X, scale))]), last)
    posterior = pbnn.fit(pbnn.BNN(module, NOISY), X, prepare(y), KEEP)
    np.testing.assert_allclose(posterior.predict(X).mean, line(X), atol=1e-8)


@pytest.mark.parametrize("likelihood", [pbnn.Poisson(), pbnn.NegativeBinomial()], ids=str)
@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("rates", lambda mean: mean),
        ("rates before their softplus", before_softplus),
        ("logs of one more", np.log1p),
    ],
)
def test_rates_are_not_taken_for_log_rates(likelihood, name, link):
    X, rng = inputs(), np.random.default_rng(1)
    rate = np.exp(1.3 * X[:, 0])
    y, module = rng.poisson(rate), trained_to(X, [link(rate)])
    with pytest.raises(pbnn.InputError, match=f"are {name}.* takes log rates") as refusal:
        pbnn.fit(pbnn.BNN(module, likelihood), X, y, KEEP)
    formula = str(refusal.value).split("returns ")[1].removesuffix(".")
    wrapped = ending(
        module, lambda o: eval(formula, {"torch": torch, "softplus": softplus, "o": o})
    )
    mean = pbnn.fit(pbnn.BNN(wrapped, likelihood), X, y, KEEP).predict(X).mean
    assert abs(mean.mean() - rate.mean()) < 5 * np.sqrt(rate.mean() / ROWS)


def standard(values):
    return (values - values.mean(0)) / values.std(0)


def problem(name):
    """X off the standard scale, y, and the outputs that are right for y as it is."""
    X, rng = inputs(), np.random.default_rng(1)
    f, table = line(X), 0.5 + 2 * X
    if name == "Poisson":
        return table, rng.poisson(np.exp(2 + 0.5 * f)), [2 + 0.5 * f]
    if name == "Bernoulli":
        return table, rng.logistic(size=ROWS) < 3 * f, [3 * f]
    if name == "Heteroscedastic":
        return (
            table,
            rng.normal(5 + 2 * f, noise(X, 0.3)),
            [5 + 2 * f, before_softplus(noise(X, 0.3))],
        )
    return table, rng.normal(5 + 2 * f, 0.3), [5 + 2 * f]


@pytest.mark.parametrize(
    "name", ["Gaussian", "StudentT", "Heteroscedastic", "Poisson", "Bernoulli"]
)
def test_standardize_is_refused_for_a_module_that_was_trained_without(name):
    (X, y, outputs), likelihood = problem(name), getattr(pbnn, name)()
    module = trained_to(X, outputs)
    with pytest.raises(pbnn.InputError, match="other values than standardize"):
        pbnn.fit(pbnn.BNN(module, likelihood, standardize=True), X, y, KEEP)
    assert pbnn.fit(pbnn.BNN(module, likelihood), X, y, KEEP).diagnostics().verdict != "failed"


@pytest.mark.parametrize("name", ["Gaussian", "Poisson"])
def test_standardize_is_refused_where_only_x_was_standardised_in_training(name):
    X, y, outputs = problem(name)
    bnn = pbnn.BNN(trained_to(standard(X), outputs), getattr(pbnn, name)(), standardize=True)
    with pytest.raises(pbnn.InputError, match="other values than standardize"):
        pbnn.fit(bnn, pd.DataFrame(X), y, KEEP)


def test_standardize_is_right_for_a_module_that_was_trained_so():
    X, y, (mean,) = problem("Gaussian")
    module = trained_to(standard(X), [(mean - y.mean()) / y.std()])
    posterior = pbnn.fit(pbnn.BNN(module, standardize=True), X, y, KEEP)
    np.testing.assert_allclose(posterior.predict(X).mean, mean, atol=0.02)


@pytest.mark.parametrize(
    ("trained_on", "message"),
    [
        (standard, "standardised targets"),
        (np.log, "logarithms"),
        (lambda y: y / 1e3, "worse than a constant"),
    ],
)
@pytest.mark.parametrize("unit", [1.0, 1e5])
def test_outputs_in_other_units_are_refused(trained_on, message, unit):
    X, y, (mean,) = problem("Gaussian")
    module = trained_to(X, [trained_on(unit * (mean + 5))])
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(module), X, unit * (y + 5), KEEP)


def classes():
    X = inputs()
    logits = 4 * np.column_stack([X[:, 0], X[:, 1], -X.sum(1)])
    return X, (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(1), logits


def test_classes_in_another_order_are_refused():
    X, codes, logits = classes()
    module, y = trained_to(X, list(logits.T)), np.array(["low", "mid", "high"])[codes]
    with pytest.raises(pbnn.InputError, match=r"'high', 'low', 'mid'.*f\[:, \[2, 0, 1\]\]"):
        pbnn.fit(pbnn.BNN(module, pbnn.Categorical()), X, y, KEEP)
    wrapped = pbnn.BNN(ending(module, lambda f: f[:, [2, 0, 1]]), pbnn.Categorical())
    assert (pbnn.fit(wrapped, X, y, KEEP).predict(X).labels == y).mean() > 0.75
    X, is_bad, outputs = problem("Bernoulli")
    bnn = pbnn.BNN(trained_to(X, outputs), pbnn.Bernoulli())
    with pytest.raises(pbnn.InputError, match="'bad', 'good'.*returns -f"):
        pbnn.fit(bnn, X, np.where(is_bad, "bad", "good"), KEEP)


@pytest.mark.parametrize("last", [lambda f: f / 4, lambda f: 5 * f, lambda f: f + 4])
@expects_misfit
def test_logits_that_are_only_miscalibrated_are_kept(last):
    X, y, outputs = problem("Bernoulli")
    module = ending(trained_to(X, outputs), last)
    posterior = pbnn.fit(pbnn.BNN(module, pbnn.Bernoulli()), X, y, KEEP)
    assert (posterior.predict(X).labels == (last(outputs[0]) > 0)).all()


def bounded(last):
    return ending(nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)), last)


@pytest.mark.parametrize(
    ("last", "prepare", "standardize", "message"),
    [
        (torch.relu, lambda y: y, False, "above 0 .* rescale y"),
        (torch.abs, lambda y: y + 1, False, "above 0 "),
        (softplus, lambda y: y + 9, True, "leave out standardize"),
        (torch.sigmoid, lambda y: y + 9, False, "below 1 "),
        (torch.tanh, lambda y: y, False, "above -1 "),
        (lambda f: f.clamp(max=10), lambda y: 10 * y, False, "below 10 "),
    ],
)
def test_a_mean_that_cannot_reach_the_targets_is_refused(last, prepare, standardize, message):
    X, y = noisy(0.2)
    with pytest.raises(pbnn.InputError, match=f"output 0 stays.*{message}"):
        pbnn.fit(pbnn.BNN(bounded(last), standardize=standardize), X, prepare(y), SHORT["svi"])


@pytest.mark.parametrize("last", [torch.relu, torch.sigmoid, lambda f: f.clamp(-0.2, 0.2)])
@pytest.mark.parametrize("copies", [1, 4])
def test_noise_may_take_targets_past_a_bound(last, copies):
    X = inputs(rows=200)
    y = np.random.default_rng(1).normal(last(torch.tensor(3 * line(X) - 2)), 0.5)
    program = pbnn.BNN(bounded(last)).to_pyro(X.repeat(copies, 0), y.repeat(copies))
    assert len(program()) == 200 * copies


def with_gaps(X, y):
    return X, pd.DataFrame({"a": y, "b": np.where(X[:, 0] > 0, y, np.nan)}), {}


QUALIFIED = {
    "censored": lambda X, y: (X, y.clip(max=0), {"censored": (y > 0).astype(int)}),
    "known errors": lambda X, y: (X, y + np.random.default_rng(5).normal(size=ROWS), {"y_std": 1}),
    "weights": lambda X, y: (
        X,
        y,
        {"sample_weight": 3 + np.arange(ROWS) % 2, "weight_kind": "counts"},
    ),
    "gaps": with_gaps,
    "one row": lambda X, y: (X[:1], y[:1], {}),
}


@pytest.mark.filterwarnings("ignore:A count over one", "ignore:Target 'b'.*not measured")
@pytest.mark.parametrize("kind", QUALIFIED)
def test_what_qualifies_the_targets_is_not_held_against_the_module(kind):
    X, y = noisy(0.2)
    count = 1 + (kind == "gaps")
    module = trained_to(X, [line(X)] * count + [before_softplus(noise(X, 0.2))] * count)
    X, y, given = QUALIFIED[kind](X, y)
    mean = pbnn.fit(pbnn.BNN(module, NOISY), X, y, KEEP, **given).predict(X).mean
    np.testing.assert_allclose(mean.reshape(len(X), -1)[:, 0], line(X), atol=1e-8)


def test_a_mixtures_outputs_are_read_with_those_that_follow_its_centre():
    X, module = inputs(rows=100), nn.Linear(2, 9)
    module.weight.data, module.bias.data = torch.zeros(9, 2), torch.zeros(9)
    module.weight.data[0, 0] = 3.0
    y = 3 * X[:, 0] + np.random.default_rng(1).normal(0, 0.5, 100)
    posterior = quiet_fit(pbnn.BNN(module, pbnn.Mixture()), X, y, KEEP)
    np.testing.assert_allclose(posterior.predict(X).median, 3 * X[:, 0], atol=0.1)
    with pytest.raises(pbnn.InputError, match="other values than standardize"):
        pbnn.fit(pbnn.BNN(module, pbnn.Mixture(), standardize=True), X, y, KEEP)


def test_a_hurdle_of_two_targets_that_is_wrongly_standardised_is_refused():
    X, module, rng = inputs(rows=100), nn.Linear(2, 4), np.random.default_rng(1)
    module.weight.data, module.bias.data = torch.zeros(4, 2), torch.tensor([0.0, 0, 3, 3])
    y = rng.poisson(np.exp(3), (100, 2)) * (rng.random((100, 2)) < 0.5)
    with pytest.raises(pbnn.InputError, match="without standardize"):
        pbnn.fit(pbnn.BNN(module, pbnn.Hurdle(pbnn.Poisson()), standardize=True), X, y, KEEP)
