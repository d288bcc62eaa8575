"""Likelihoods for class labels."""

from abc import abstractmethod

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._tables import TargetEncoder
from pbnn.models._families._base import Family, Outputs, log_mean_exp


class ClassFamily(Family):
    """y is the position of a class."""

    @abstractmethod
    def log_probs(self, f: Tensor) -> Tensor:
        """(..., rows, classes)."""

    def moments(self, f: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        probs = self.log_probs(f).exp()
        return probs, probs * (1 - probs)

    def sample(self, f: Tensor, beta: Tensor, rng: np.random.Generator) -> np.ndarray:
        log_probs = self.log_probs(f).numpy()
        return (log_probs + rng.gumbel(size=log_probs.shape)).argmax(-1)

    def predictive_log_probs(self, outputs: Outputs) -> Tensor:
        return log_mean_exp(self.log_probs(outputs.points()[0]))

    def predictive_log_prob(self, outputs: Outputs, y: Tensor) -> Tensor:
        return self.predictive_log_probs(outputs).gather(-1, y.long()[:, None])[:, 0]

    def mutual_information(self, outputs: Outputs) -> Tensor:
        probs = self.log_probs(outputs.points()[0]).exp()
        entropy = torch.special.entr
        return (entropy(probs.mean(0)) - entropy(probs).mean(0)).sum(-1).clamp(min=0)


class BernoulliFamily(ClassFamily):
    derivative = "bernoulli"

    def distribution(self, f: Tensor, beta: Tensor) -> dist.Distribution:
        return dist.Bernoulli(logits=f[..., 0], validate_args=False)

    def log_probs(self, f: Tensor) -> Tensor:
        return torch.nn.functional.logsigmoid(torch.cat([-f, f], dim=-1))

    def information(self, f: Tensor, beta: Tensor) -> Tensor:
        return torch.sigmoid(f) * torch.sigmoid(-f)

    def predictive_log_probs(self, outputs: Outputs) -> Tensor:
        """MacKay's moderated output, sigmoid(κ f) with κ = (1 + π s² / 8)^−½."""
        kappa = (1 + torch.pi * outputs.variance / 8).rsqrt()
        return log_mean_exp(self.log_probs(kappa * outputs.mean))


class CategoricalFamily(ClassFamily):
    derivative = "categorical"
    coupled = True

    def distribution(self, f: Tensor, beta: Tensor) -> dist.Distribution:
        return dist.Categorical(logits=f, validate_args=False)

    def log_probs(self, f: Tensor) -> Tensor:
        return f.log_softmax(-1)

    def information(self, f: Tensor, beta: Tensor) -> Tensor:
        return f.softmax(-1)

    def identified(self, f: Tensor) -> Tensor:
        return f - f.mean(-1, keepdim=True)

    def output_names(self, targets: TargetEncoder) -> list[str]:
        return [str(label) for label in targets.classes]
