"""A constant and a linear model of the same rows, by which to judge a network's scores."""

import warnings
from dataclasses import replace

import numpy as np

from pbnn._data import InputEncoder
from pbnn._data.new_rows import NewRows
from pbnn._data.training import TrainingData
from pbnn._errors import InputWarning
from pbnn._isolation import CPU
from pbnn._progress import Monitor
from pbnn._results import Predictive
from pbnn._workflow.fitting import fit_encoded
from pbnn.inference import Laplace
from pbnn.models import BNN, MLP, Prior
from pbnn.models.likelihoods.binding import with_constant_noise

BASELINES = ("linear", "constant")


def predict(name: str, model: BNN, training: TrainingData, rows: NewRows) -> Predictive:
    """Fit the baseline and predict. It has the model's transform and likelihood, but one noise."""
    likelihood = with_constant_noise(model.likelihood)
    simple = replace(model, network=MLP(()), likelihood=likelihood, prior=Prior(groups="layer"))
    if name == "constant":
        training = _without_inputs(training)
        rows = NewRows.encoded(training, np.zeros((len(rows), 1)), rows.index, rows.known)
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # as the fit has warned
        posterior = fit_encoded(simple, training, Laplace(guard=False), 0, CPU, Monitor())
    return posterior._predictive(rows)


def _without_inputs(training: TrainingData) -> TrainingData:
    features = np.zeros((len(training.rows), 1))
    return replace(training, inputs=InputEncoder((1,)), features=features)
