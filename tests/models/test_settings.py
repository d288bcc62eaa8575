import dataclasses
import pickle

import numpy as np
import pytest

import pbnn
from pbnn import datasets
from tests.cases import LIKELIHOODS, METHODS, ROOT, data, expects_misfit, model


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pbnn.MLP([0]), "hidden"),
        (lambda: pbnn.MLP([2.5]), "hidden"),
        (lambda: pbnn.MLP("50"), "hidden"),
        (lambda: pbnn.MLP(activation="gelu"), "activation.*'tanh'"),
        (lambda: pbnn.Prior(weight=-1), "weight"),
        (lambda: pbnn.Prior(bias=float("nan")), "bias"),
        (lambda: pbnn.Prior(groups="unit"), "groups"),
        (lambda: pbnn.Prior(groups="shared", weight=1.0, bias=2.0), "bias cannot differ"),
        (lambda: pbnn.Learned(shape=0), "shape"),
        (lambda: pbnn.Gaussian(0), "noise"),
        (lambda: pbnn.StudentT(df=2), "df"),
        (lambda: pbnn.BNN(likelihood=pbnn.Gaussian), "likelihood must be a value"),
        (lambda: pbnn.BNN([50]), "network"),
        (lambda: pbnn.BNN(standardize="yes"), "standardize"),
        (lambda: pbnn.NUTS(draws=0), "draws"),
        (lambda: pbnn.NUTS(chains=True), "chains"),
        (lambda: pbnn.NUTS(target_accept=1), "target_accept"),
        (lambda: pbnn.NUTS(engine="jax"), "engine"),
        (lambda: pbnn.HMC(steps=0), "steps"),
        (lambda: pbnn.Laplace(modes=0), "modes"),
        (lambda: pbnn.Laplace(curvature="exact"), "curvature"),
        (lambda: pbnn.Dropout(rate=1.0), "rate"),
        (lambda: pbnn.Dropout(batch_size=0), "batch_size"),
        (lambda: pbnn.SVI(guide="AutoNormal"), "guide"),
        (lambda: pbnn.SVI(lr=-1), "lr"),
    ],
)
def test_impossible_settings_are_named(build, message):
    with pytest.raises(pbnn.InputError, match=message):
        build()


@pytest.mark.parametrize(
    "value",
    [
        *METHODS.values(),
        *LIKELIHOODS.values(),
        pbnn.BNN(pbnn.MLP([], activation="erf"), pbnn.StudentT(5, 0.1), standardize=False),
        model().fix({"bias_1": 0.5, "noise": (0.1, 0.2)}),
    ],
    ids=repr,
)
def test_settings_are_frozen_values_that_print_as_their_call(value):
    assert eval(repr(value), {name: getattr(pbnn, name) for name in pbnn.__all__}) == value
    assert hash(pickle.loads(pickle.dumps(value))) == hash(value)
    with pytest.raises(dataclasses.FrozenInstanceError):
        value.anything = 1


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (pbnn.read_model, "[network]\nhiden = [3]", r"\[network\]: unknown key 'hiden'.*'hidden'"),
        (pbnn.read_model, "[network]\nhidden = 'wide'", "hidden must be"),
        (pbnn.read_model, "[priors]", "unknown key 'priors'"),
        (pbnn.read_model, "prior = 3", r"\[prior\]: expected a table"),
        (pbnn.read_model, "[prior]\nweight = {scal = 1}", "weight: unknown key 'scal'"),
        (pbnn.read_model, "[prior]\nfan_in = 'no'", "fan_in must be true or false"),
        (pbnn.read_model, "[likelihood]\nkind = 'normal'", "kind must be one of"),
        (pbnn.read_model, "[likelihood]\nkind = 'poisson'\nnoise = 1", "unknown key 'noise'"),
        (pbnn.read_model, "[network", "not valid TOML"),
        (pbnn.read_method, "draws = 3", "method must be one of"),
        (pbnn.read_method, "method = 'nuts'\ndraws = '3'", "draws .* must be a whole number"),
        (pbnn.read_method, "method = 'svi'\nguide = 'Mine'", "guide must be one of"),
    ],
)
def test_faults_in_toml_name_the_file_and_the_key(tmp_path, read, text, message):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(pbnn.InputError, match=r"mine\.toml.*" + message):
        read(path)


def digits():
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return X[:300] / 16, y[:300]


SUITE_DATA = {
    "dropout-digits": digits,
    "mackay-toy": datasets.toy,
    "recipe": lambda: data(rows=100),
    "robot-arm": lambda: datasets.robot_arm(45),
    "two-class": lambda: data("bernoulli"),
    "uci": data,
}


def assert_learns(bnn, X, y, method):
    """Better than knowing only how the targets are distributed."""
    found = pbnn.fit(bnn, X, y, method).predict(X).log_prob(y).mean()
    if bnn.likelihood.target_kind == "class":
        assert found > -0.7 * np.log(len(np.unique(y)))
    else:
        assert found > -np.sum(0.5 * np.log(2 * np.pi * np.e * np.var(np.asarray(y), axis=0))) - 0.1


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.toml")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_every_model_file_fits(path):
    method = pbnn.Dropout(rate=0.1, steps=300) if "dropout" in path.stem else pbnn.Laplace()
    assert_learns(pbnn.read_model(path), *SUITE_DATA[path.stem](), method)


@pytest.mark.parametrize("path", sorted(ROOT.glob("inference/*.toml")), ids=lambda path: path.stem)
@pytest.mark.slow
@expects_misfit
def test_every_inference_file_fits(path):
    assert_learns(model(), *data(), pbnn.read_method(path))


def test_one_group_can_be_learnt_from_a_floor_of_its_own():
    model = pbnn.BNN(prior=pbnn.Prior(scales={"weight_1": pbnn.Learned(0.1), "bias_2": 2.0}))
    assert pbnn.BNN._from_dict(model._to_dict()) == model
    precisions = model.to_pyro(*pbnn.datasets.toy()).model.prior.precisions
    assert precisions.value.rsqrt().tolist() == pytest.approx([0.1, 0.3, 0.3, 2.0])
    assert precisions.learned.tolist() == [True, True, True, False]
