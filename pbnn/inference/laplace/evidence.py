"""Empirical Bayes: MacKay's updates of the scales, on one set of rows or on several in step."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.mode import Mode, Position
from pbnn.inference.laplace.parameters import reestimated_beta
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.rows import weighted_variance


class Tracker:
    """Keeps the weights near the mode of one set of rows while the scales move.

    `is_near` says that they start there, as they do in an update.
    """

    def __init__(
        self, search: ModeSearch, start: Position, stops_early: bool, is_near: bool = False
    ) -> None:
        self.search, self.weights, data = search, start.weights, search.data
        # A noise that the network predicts needs `allow_for`. But on a table so long that its
        # curvature is sampled, a fit hardly shrinks the residuals.
        self._corrects_noise = (
            stops_early
            and "noise" in search.model.likelihood.outputs.links
            and search.sample is data
        )
        if self._corrects_noise:
            self._spread = weighted_variance(data.y, data.cell_weights)
            search.allow_for(tuning.STARTING_VARIANCE * self._spread)
        self._curvature, self._beta = search.curvature(start.weights, start.beta), start.beta
        if is_near:
            self._mode(start.alpha, start.beta)
        for _ in range(0 if is_near else tuning.FIRST_SEARCHES):
            self._improve(start.alpha, start.beta)

    def _improve(self, alpha: Tensor, beta: Tensor, effort: int = 1) -> None:
        search, curvature = self.search, self._curvature
        gain = search.model.likelihood.curvature_gain(beta, self._beta, search.data)
        if gain is not None:  # the curvature dates from an earlier beta
            curvature = curvature.scaled(float(gain.mean()))
        self.weights, _ = search.improve(self.weights, alpha, beta, curvature, effort)
        self._curvature, self._beta = search.curvature(self.weights, beta), beta

    def step(self, alpha: Tensor, beta: Tensor, effort: int) -> Mode:
        """One round under these scales, and the Gaussian where it ends."""
        self._improve(alpha, beta, effort)
        return self._mode(alpha, beta)

    def _mode(self, alpha: Tensor, beta: Tensor) -> Mode:
        model, data = self.search.model, self.search.data
        covariance = self._curvature.covariance(model.prior.per_weight(alpha))
        mode = Mode(self.weights, alpha, beta, covariance)
        if self._corrects_noise:
            parts = data.chunks(mode.values_per_row(model))
            variance = torch.cat([mode.outputs(model, part.x).variance[0] for part in parts])
            self.search.allow_for(variance[:, : data.y.shape[1]].minimum(self._spread))
        return mode


def proposal(search: ModeSearch, mode: Mode) -> Tensor:
    """MacKay's new alpha and beta, end to end."""
    prior, gamma = search.model.prior, mode.gamma(search.model)
    squares = prior.summed(prior.multiplier * mode.weights.square())
    alpha = prior.precisions.reestimated(gamma, squares)
    return torch.cat([alpha, reestimated_beta(search, mode, float(gamma.sum()))])


class Updates:
    """Rounds of search and update. Several sets of rows share the scales, but not the weights."""

    def __init__(self, searches: Sequence[ModeSearch], start: Position, stops_early: bool) -> None:
        self._trackers = [Tracker(search, start, stops_early) for search in searches]
        self._next = start.alpha, start.beta
        self.rounds = self._small_changes = 0
        self.position, self._stops_early = start, stops_early

    @property
    def is_settled(self) -> bool:
        return self._small_changes >= tuning.SETTLED_ROUNDS

    def step(self) -> list[Mode]:
        """The approximation on each set of rows, under the scales before this round's update."""
        (alpha, beta), trackers = self._next, self._trackers
        extra = self.rounds // tuning.ROUNDS_PER_EFFORT if self._stops_early else 0
        effort = min(tuning.FINAL_EFFORT, 1 + extra)
        modes = [tracker.step(alpha, beta, effort) for tracker in trackers]
        proposals = [proposal(one.search, mode) for one, mode in zip(trackers, modes, strict=True)]
        old = torch.cat([alpha, beta])
        change = (torch.stack(proposals) / old).log().mean(0)
        new = old * change.clamp(-tuning.MAX_CHANGE, tuning.MAX_CHANGE).exp()
        self._next, self.position = (new[: len(alpha)], new[len(alpha) :]), modes[0].position
        is_small = change.abs().max() < tuning.SETTLED_CHANGE
        self._small_changes = self._small_changes + 1 if is_small else 0
        self.rounds += 1
        trackers[0].search.monitor.advance()
        return modes


def maximise(
    search_on: Callable[[], ModeSearch], starts: Sequence[Position], rounds: int
) -> Updates:
    """The textbook procedure: the start with the best evidence goes on until the scales settle."""

    def advance(updates: Updates, search: ModeSearch, until: int) -> float:
        modes = []
        while updates.rounds < until and not updates.is_settled:
            modes = updates.step()
        hyperprior = search.model.log_hyperprior(updates.position.alpha, updates.position.beta)
        return search.density.log_evidence(modes[0]) + float(hyperprior) if modes else -math.inf

    def opening(start: Position) -> tuple[float, Updates, ModeSearch]:
        search = search_on()
        updates = Updates([search], start, stops_early=False)
        return advance(updates, search, min(tuning.OPENING_ROUNDS, rounds)), updates, search

    _, updates, search = max(map(opening, starts), key=lambda found: found[0])
    advance(updates, search, rounds)
    return updates
