"""Modules are not standardised, so their data may be of any size."""

import pytest
import torch

import pbnn
from tests.cases import data, quiet_fit


class Thousands(torch.nn.Linear):
    def forward(self, x):
        return 1000 * super().forward(x / 1000)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("X", lambda X, y: (2000 + 10 * X, y)),
        ("X", lambda X, y: (X / 1000, y)),
        ("y", lambda X, y: (X, 100 * y)),
        ("y", lambda X, y: (X, y / 1e4)),
    ],
)
def test_a_module_is_not_fitted_unasked_to_data_far_from_its_size(name, change, seeded_torch):
    module, rows = torch.nn.Linear(2, 1), change(*data())
    with pytest.raises(pbnn.InputError, match=f"{name} is not standardised.*standardize=True"):
        pbnn.fit(pbnn.BNN(module), *rows, pbnn.Laplace())
    pbnn.fit(pbnn.BNN(module, standardize=True), *rows, pbnn.Laplace())
    with pytest.warns(pbnn.InputWarning, match="may learn nothing"):
        quiet_fit(pbnn.BNN(module, standardize=False), *rows, pbnn.Laplace())


def test_a_module_that_makes_up_for_their_size_is_fitted(seeded_torch):
    X, y = data()
    with pytest.warns(pbnn.InputWarning, match="may learn nothing"):
        posterior = pbnn.fit(pbnn.BNN(Thousands(2, 1)), 1000 * X, 100 * y, pbnn.Laplace())
    assert posterior.predict(1000 * X).score(100 * y)["rmse"] < 70 * y.std()
