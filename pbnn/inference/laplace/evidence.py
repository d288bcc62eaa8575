"""Empirical Bayes: MacKay's updates of the scales."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.mode import Mode, Position
from pbnn.inference.laplace.norms import NO_BOUNDS, NormBounds
from pbnn.inference.laplace.parameters import reestimated_beta
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.likelihoods.links import IdentityLink
from pbnn.models.rows import weighted_variance


class Start(NamedTuple):
    """Where the updates begin, and the bounds that they keep to."""

    position: Position
    bounds: NormBounds = NO_BOUNDS


def proposal(search: ModeSearch, mode: Mode) -> Tensor:
    """MacKay's new alpha and beta, end to end."""
    prior, gamma = search.model.prior, mode.gamma(search.model)
    squares = prior.summed(prior.multiplier * mode.weights.square())
    alpha = prior.precisions.reestimated(gamma, squares)
    return torch.cat([alpha, reestimated_beta(search, mode, float(gamma.sum()))])


class Updates:
    """Rounds of search and update, which keep the weights near a mode while the scales move.

    `is_near` says that they start there, as they do after a few new rows.
    """

    def __init__(
        self, search: ModeSearch, start: Start, stops_early: bool, is_near: bool = False
    ) -> None:
        self.search, self._stops_early, data = search, stops_early, search.data
        self.position, self.bounds = start
        weights, alpha, beta = self.position
        self._next, self.rounds, self._small_changes = (alpha, beta), 0, 0
        # A noise that the network predicts needs `allow_for`. But on a table so long that its
        # curvature is sampled, a fit hardly shrinks the residuals.
        outputs = search.model.likelihood.outputs
        predicts_noise = 0 < len(outputs.linked_by(IdentityLink)) < len(outputs)
        self._corrects_noise = stops_early and predicts_noise and search.sample is data
        if self._corrects_noise:
            self._spread = weighted_variance(data.y, data.cell_weights)
            search.allow_for(tuning.STARTING_VARIANCE * self._spread)
        self._curvature = search.curvature(weights, beta)
        if is_near:
            self._mode()
        for _ in range(0 if is_near else tuning.FIRST_SEARCHES):
            self._improve(effort=1)

    @property
    def is_settled(self) -> bool:
        return self._small_changes >= tuning.SETTLED_ROUNDS

    def step(self) -> Mode:
        """One round, and the Gaussian where it ends, under the scales before their update."""
        extra = self.rounds // tuning.ROUNDS_PER_EFFORT if self._stops_early else 0
        self._improve(min(tuning.FINAL_EFFORT, 1 + extra))
        mode, groups = self._mode(), len(self.position.alpha)
        old, proposed = torch.cat(self._next), proposal(self.search, mode)
        proposed[:groups] = self.bounds.applied(self.search, mode, proposed[:groups])
        change = (proposed / old).log()
        new = old * change.clamp(-tuning.MAX_CHANGE, tuning.MAX_CHANGE).exp()
        self._next = new[:groups], new[groups:]
        is_small = change.abs().max() < tuning.SETTLED_CHANGE
        self._small_changes = self._small_changes + 1 if is_small else 0
        self.rounds += 1
        return mode

    def _improve(self, effort: int) -> None:
        search, curvature, (alpha, beta) = self.search, self._curvature, self._next
        gain = search.model.likelihood.curvature_gain(beta, self.position.beta, search.data)
        if gain is not None:  # the curvature dates from an earlier beta
            curvature = curvature.scaled(float(gain.mean()))
        weights, _ = search.improve(self.position.weights, alpha, beta, curvature, effort)
        self.position = Position(weights, alpha, beta)
        self._curvature = search.curvature(weights, beta)

    def _mode(self) -> Mode:
        model, data = self.search.model, self.search.data
        covariance = self._curvature.covariance(model.prior.per_weight(self.position.alpha))
        mode = Mode(*self.position, covariance)
        if self._corrects_noise:
            parts = data.chunks(mode.values_per_row(model))
            variances = [mode.first_variances(model, part.x, data.y.shape[1]) for part in parts]
            self.search.allow_for(torch.cat(variances).minimum(self._spread))
        return mode


def maximise(search_on: Callable[[], ModeSearch], starts: Sequence[Start], rounds: int) -> Updates:
    """Without held-out rows: the start with the best evidence goes on until the scales settle."""

    def advance(updates: Updates, until: int) -> float:
        mode, search = None, updates.search
        while updates.rounds < until and not updates.is_settled:
            mode = updates.step()
            search.monitor.advance()
        if mode is None:
            return -math.inf
        hyperprior = search.model.log_hyperprior(mode.alpha, mode.beta)
        return search.density.log_evidence(mode) + float(hyperprior)

    openings = (Updates(search_on(), start, stops_early=False) for start in starts)
    best = max(openings, key=lambda updates: advance(updates, min(tuning.OPENING_ROUNDS, rounds)))
    advance(best, rounds)
    return best
