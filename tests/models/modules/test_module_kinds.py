"""Modules and their inputs, as people write them."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Sampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import pbnn
from tests.cases import bound, data, expects_misfit, quiet_fit
from tests.models.modules.written import SHORT, Written, sequences

LAPLACE = pbnn.Laplace(guard=False)
FIXED = {"likelihood": pbnn.Gaussian(0.3), "prior": pbnn.Prior(weight=1.0, bias=1.0, fan_in=False)}
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("seeded_torch")]


class Effects(nn.Module):
    """Linear in its weights, so that Laplace has a closed form to meet."""

    def __init__(self):
        super().__init__()
        self.level, self.slope = nn.Embedding(4, 1), nn.Linear(2, 1, bias=False)

    def forward(self, ids, x):
        return self.level(ids) + self.slope(x)


class EffectsOfOne(Effects):
    def forward(self, batch):
        return super().forward(*((batch["ids"], batch["x"]) if isinstance(batch, dict) else batch))


def effects(rows=40):
    (x, _), ids = data(rows=rows), torch.arange(rows) % 4
    return ids, torch.tensor(x), ids.double() + torch.tensor(np.sin(x).sum(1))


def closed_form(design, y):
    covariance = np.linalg.inv(design.T @ design / 0.09 + np.eye(design.shape[1]))
    mean = design @ covariance @ design.T @ np.asarray(y) / 0.09
    return mean, np.sqrt(np.diag(design @ covariance @ design.T))


FORMS = {
    "tuple": lambda ids, x, y: ((ids, x), y),
    "list of arrays": lambda ids, x, y: ([ids.numpy(), x.numpy()], y),
    "dict": lambda ids, x, y: ({"x": x, "ids": ids}, y),
    "data set": lambda *parts: (TensorDataset(*parts), None),
    "loader": lambda *parts: (DataLoader(TensorDataset(*parts), 16, True, drop_last=True), None),
    "loader of dicts": lambda *parts: (
        DataLoader(
            [dict(zip(("ids", "x", "labels"), r, strict=True)) for r in zip(*parts, strict=True)], 7
        ),
        None,
    ),
}


@pytest.mark.parametrize("module", [Effects, EffectsOfOne])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_closed_form(form, module, tmp_path):
    ids, x, y = effects()
    (X, given), bnn = FORMS[form](ids, x, y), pbnn.BNN(module(), **FIXED)
    state = torch.get_rng_state()
    pbnn.fit(bnn, X, given, method=LAPLACE).save(tmp_path / "fit.pbnn")
    predictive = pbnn.load(tmp_path / "fit.pbnn", network=bnn.network).predict(X)
    mean, std = closed_form(np.hstack([np.eye(4)[ids], x]), y)
    np.testing.assert_allclose([predictive.mean, predictive.epistemic_std], [mean, std], atol=1e-6)
    assert predictive.score(X if given is None else y) == predictive.score(y)
    assert torch.equal(state, torch.get_rng_state())


def test_a_loader_of_some_rows_gives_those():
    X, y = map(torch.tensor, data())
    loader = DataLoader(TensorDataset(X, y), 5, sampler=SubsetRandomSampler(range(10, 45)))
    posterior = pbnn.fit(pbnn.BNN(pbnn.MLP(())), loader, method=LAPLACE)
    np.testing.assert_allclose(posterior.training_data[1], y[10:45])
    assert len(posterior.update(TensorDataset(X[:4], y[:4])).training_data[1]) == 39


class Shuffled(Sampler):
    def __iter__(self):
        return iter(torch.randperm(48).tolist())


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": WeightedRandomSampler(torch.ones(48), 48), "batch_size": 7},
        {"batch_sampler": BatchSampler(Shuffled(), 7, False)},
        {"batch_sampler": [range(40), range(40, 48)]},
    ],
)
def test_a_loader_that_shuffles_or_resamples_gives_each_row_once_in_order(options):
    X, y = map(torch.tensor, data())
    rows = [{"image": x, "path": "a.png", "label": one} for x, one in zip(X, y, strict=True)]
    posterior = pbnn.fit(pbnn.BNN(nn.Linear(2, 1)), DataLoader(rows, **options), method=LAPLACE)
    np.testing.assert_array_equal(posterior.training_data[1], y)


def test_integers_are_not_standardised_for_a_module_that_rounds_them():
    ids, _, y = effects()
    module = Written(
        lambda p, x: p.last(p.level(x.long())), level=nn.Embedding(4, 2), last=nn.Linear(2, 1)
    )
    posterior = pbnn.fit(pbnn.BNN(module, standardize=True), ids, ids + y / 100, LAPLACE)
    np.testing.assert_allclose(posterior.predict(ids).mean, ids, atol=0.1)


def test_a_padding_row_stays_as_it_is():
    ids, _, y = effects()
    bnn = pbnn.BNN(nn.Embedding(4, 1, padding_idx=0, sparse=True))
    predictive = quiet_fit(bnn, ids, y, SHORT["svi"]).predict(ids[:2])
    assert predictive.mean[0] == predictive.epistemic_std[0] == 0 < predictive.epistemic_std[1]


@expects_misfit
def test_integers_go_to_an_embedding_unscaled_and_to_a_linear_layer_as_reals():
    ids, _, y = effects()
    posterior = pbnn.fit(pbnn.BNN(nn.Embedding(4, 1), **FIXED), ids, y, LAPLACE)
    np.testing.assert_allclose(posterior.predict(ids).mean, closed_form(np.eye(4)[ids], y)[0])
    scaled = pbnn.fit(pbnn.BNN(nn.Embedding(4, 1), standardize=True), ids, y, LAPLACE)
    np.testing.assert_array_equal(scaled.training_data[0], ids)
    for wrong, message in [([0.5], "row 0 holds 0.5"), ([1, 9], "past its embedding")]:
        with pytest.raises(pbnn.InputError, match=message):
            posterior.predict(np.array(wrong)).mean  # noqa: B018
    line = pbnn.fit(pbnn.BNN(nn.Linear(1, 1, bias=False), **FIXED), ids, y, LAPLACE)
    np.testing.assert_allclose(line.predict(ids).mean, closed_form(ids[:, None].numpy(), y)[0])


@pytest.mark.parametrize("method", SHORT)
def test_the_whole_workflow_takes_a_dict(method, short_sghmc):
    ids, x, y = effects()
    X, bnn = {"ids": ids, "x": x}, pbnn.BNN(Effects(), standardize=True)
    with warnings.catch_warnings(action="ignore"):
        posterior = pbnn.fit(bnn, X, y, SHORT[method]).update({"ids": ids[:2], "x": -x[:2]}, y[:2])
        assert len(pbnn.cross_validate(bnn, X, y, SHORT[method], folds=2)) == 2
    seen = posterior.training_data[0]
    np.testing.assert_array_equal(seen["ids"], [*ids, 0, 1])
    np.testing.assert_allclose(seen["x"], torch.cat([x, -x[:2]]))
    assert posterior.to_arviz(X, draws=5).predictions["f"].shape[2] == 40
    assert pbnn.plot.traces(posterior, row=3).lines


def test_a_sampler_probes_a_column_of_identifiers_only_at_whole_values():
    ids, x, y = effects()
    module = Written(lambda p, x: p.both(x[:, 0].long(), x[:, 1:]), both=Effects())
    method = pbnn.NUTS(draws=20, warmup=6, chains=2, max_depth=2)
    posterior = quiet_fit(pbnn.BNN(module), np.column_stack([ids, x]), y, method)
    assert np.isfinite(posterior._diagnostics.max_rhat)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (lambda i, x, y: {"ids": i[1:], "x": x}, 2, "differ in their rows"),
        (lambda i, x, y: {"id": i, "x": x}, 2, "fails on .*'id': 'int64 inputs"),
        (lambda i, x, y: (i, x / 0), 2, r"X\[1\].*NaN or infinite"),
        (lambda *parts: TensorDataset(*parts), 2, "leave y out"),
        (lambda i, x, y: DataLoader(x), None, "hold no targets"),
        (lambda i, x, y: DataLoader([{"x": x[0]}]), None, "none is called"),
        (lambda i, x, y: DataLoader([(x[:2], 0.0), (x[:3], 1.0)]), None, "Pad every batch"),
        (lambda i, x, y: (i, x), None, "Give the targets"),
    ],
)
def test_unusable_inputs_name_their_cause(X, y, message):
    parts = effects()
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(Effects()), X(*parts), y and parts[y], LAPLACE)


def recurrent(p, x):
    state = torch.zeros(1, x.size(0), 3)
    return p.last(p.lstm(x.float(), (state, state))[0][:, -1]) * torch.tensor([2.0]) @ torch.eye(1)


SEQUENTIAL = {
    "lstm": lambda: Written(recurrent, lstm=nn.LSTM(2, 3, batch_first=True), last=nn.Linear(3, 1)),
    "transformer": lambda: Written(
        lambda p, x: p.last(p.layer(p.first(x)).mean(1)),
        first=nn.Linear(2, 4),
        layer=nn.TransformerEncoderLayer(4, 2, 4, batch_first=True),
        last=nn.Linear(4, 1),
    ),
}


@pytest.mark.parametrize("kind", SEQUENTIAL)
def test_sequence_modules_keep_their_outputs_and_slopes_and_are_quiet(kind):
    module, (X, y) = SEQUENTIAL[kind]().eval(), sequences()
    with warnings.catch_warnings(action="error"), torch.no_grad():
        net, rows = bound(pbnn.BNN(module), X, y)
        weights = net.network.initial(torch.Generator())
        linear = net.network.linearise(weights, rows.x)
        np.testing.assert_allclose(linear.outputs, module(torch.tensor(X).float()), atol=1e-5)
    expected = torch.autograd.functional.jacobian(lambda w: net.network(w, rows.x), weights)
    np.testing.assert_allclose(linear.jacobian(), expected, atol=1e-10)


def packed(p, x):
    lengths = 2 + (x[:, 0, 0] > 0).long()
    rows = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    return p.last(p.gru(rows)[1][0])


AWKWARD = {
    "packed": packed,
    "squeezed": lambda p, x: p.last(p.gru(x)[1].squeeze()).squeeze(),
    "squeezed and joined": lambda p, x: p.last(
        torch.cat([p.gru(x)[1].squeeze()[:, :1], x[:, 0, :1]], 1)
    ),
    "tied": lambda p, x: (p.last(x[:, 0]).tanh() @ p.last.weight)[:, 0],
    "prototypes": lambda p, x: x[:, :, 0] @ p.last(torch.arange(6.0).reshape(3, 2).to(x)),
    "padded": lambda p, x: p.last(p.encoder(x, src_key_padding_mask=x[..., 0] > 9)[:, 0]),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_slopes_are_right_however_the_layers_are_used(kind):
    parts = {"last": nn.Linear(2, 1), "gru": nn.GRU(2, 2, batch_first=True)}
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 2, 2, batch_first=True), 1)
    net, rows = bound(pbnn.BNN(Written(AWKWARD[kind], **parts, encoder=encoder)), *sequences(5))
    network, weights = net.network, net.network.initial(torch.Generator())
    expected = torch.autograd.functional.jacobian(lambda w: network(w, rows.x), weights)
    with torch.no_grad():
        np.testing.assert_allclose(
            network.linearise(weights, rows.x).jacobian(), expected, atol=1e-10
        )
        np.testing.assert_allclose(network(weights, rows.x[:1]), network(weights, rows.x)[:1])


@pytest.mark.parametrize("method", SHORT)
def test_a_recurrent_module_with_float32_constants_fits(method, short_sghmc):
    X, y = sequences()
    settings = pbnn.Laplace(refit=False) if method == "laplace" else SHORT[method]
    with warnings.catch_warnings(action="ignore"):
        posterior = pbnn.fit(pbnn.BNN(SEQUENTIAL["lstm"]()), X, y, settings)
    assert (posterior.predict(X).epistemic_std > 0).all()


def test_dropout_masks_the_channels_of_a_module_with_only_convolutions():
    layers = [nn.Conv1d(3, 6, 1), nn.Tanh(), nn.Conv1d(6, 1, 2), nn.Flatten()]
    bnn, (X, y) = pbnn.BNN(nn.Sequential(*layers)), sequences(100)
    posterior = quiet_fit(bnn, X, y, pbnn.Dropout(rate=0.02, steps=300, draws=100))
    predictive, approximation = posterior.predict(X), posterior._approximation
    assert predictive.score(y)["rmse"] < 0.3 and predictive.epistemic_std.min() > 0
    # Training masks the channels, and prediction the weights that read them.
    network, x, masks = approximation.model.network, torch.tensor(X), torch.rand(9).round().double()
    approximation.masks[0] = masks
    np.testing.assert_allclose(
        network(approximation.means, x, masks.expand(100, -1).split([3, 6], -1)),
        network(approximation.weights_of(torch.tensor([0]))[0], x),
    )


ENDINGS = [
    ("categorical", 3, nn.Softmax(-1), "between −1 and 1"),
    ("categorical", 3, nn.Tanh(), "between −1 and 1"),
    ("bernoulli", 1, nn.Sigmoid(), "takes logits"),
    ("bernoulli", 1, nn.LogSigmoid(), "never cross zero"),
    ("poisson", 1, nn.Softplus(), "takes log rates"),
    ("categorical", 3, Written(lambda _, f: f.softmax(-1) + 1e-6), "between −1 and 1"),
    ("poisson", 1, Written(lambda _, f: functional.softplus(f) + 1e-3), "never cross zero"),
    ("categorical", 3, nn.LogSoftmax(-1), None),
    ("poisson", 1, nn.Hardtanh(-6, 6), None),
    ("gaussian", 1, nn.Sigmoid(), "stays below 1"),
    ("gaussian", 1, nn.Softplus(), None),
]


@pytest.mark.parametrize(("likelihood", "width", "ending", "message"), ENDINGS, ids=str)
@pytest.mark.parametrize("frozen", [(), (0,)])
def test_only_a_second_squashing_is_refused(likelihood, width, ending, message, frozen):
    module = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, width), ending)
    nn.init.zeros_(module[2].weight)
    for index in frozen:
        module[index].requires_grad_(False)
    bnn = pbnn.BNN(module, getattr(pbnn, likelihood.title())())
    if message:
        with pytest.raises(pbnn.InputError, match=message):
            pbnn.fit(bnn, *data(likelihood), LAPLACE)
    else:
        assert len(bnn.to_pyro(*data(likelihood))()) == 48


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda p, x: p.last(functional.dropout(x, 0.05)), "module is random"),
        (lambda p, x: p.last(x + 0.01 * np.random.default_rng().normal()), "module is random"),
        (lambda p, x: p.last(x - x.mean(0)), "other rows"),
        (lambda p, x: p.last(p.gru(x[:, None])[0][:, -1]), "batch_first"),
    ],
)
def test_a_module_that_is_no_function_of_its_row_is_refused(forward, message):
    module = Written(forward, last=nn.Linear(2, 1), gru=nn.GRU(2, 2))
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(module), *data(), LAPLACE)
