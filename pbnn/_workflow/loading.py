"""A saved fit, read back."""

from torch import nn

import pbnn.inference  # noqa: F401 (each method's belief enters `BELIEFS` as it is imported)
from pbnn._files import FilePath
from pbnn._isolation import torch_defaults
from pbnn._results import Posterior, archive
from pbnn._results.belief import BELIEFS
from pbnn.models.likelihoods import Likelihood


@torch_defaults()
def load(
    path: FilePath, *, network: nn.Module | None = None, likelihood: Likelihood | None = None
) -> Posterior:
    """Read a fit that `Posterior.save` wrote. Loading runs no code from the file.

    Args:
        network: the module, if the fit used one. It is checked to be the same.
        likelihood: likewise, if the fit used a likelihood of your own.
    """
    return Posterior(archive.read(path, BELIEFS, network, likelihood))
