"""A saved fit, read back."""

from torch import nn

from pbnn._files import FilePath
from pbnn._isolation import torch_defaults
from pbnn._results import Posterior, archive
from pbnn._results.approximation import APPROXIMATIONS  # which importing `inference` fills
from pbnn.inference.built_in import stored_method
from pbnn.models.likelihoods import Likelihood


@torch_defaults()
def load(
    path: FilePath, *, network: nn.Module | None = None, likelihood: Likelihood | None = None
) -> Posterior:
    """Read a fit that `Posterior.save` wrote. Loading runs no code from the file.

    Without the file of its rows the fit still predicts, and whatever needs them names that file.

    Args:
        network: the module, if the fit used one. It is checked to be the same.
        likelihood: likewise, if the fit used a likelihood of your own.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> posterior = pbnn.fit(pbnn.BNN(pbnn.MLP([5])), X, y, pbnn.GPLimit())
        >>> posterior.save("fit.pbnn")
        >>> pbnn.load("fit.pbnn").model == posterior.model
        True
    """
    model, outline, settings, result, lineage = archive.read(
        path, APPROXIMATIONS, network, likelihood
    )
    return Posterior(model, outline, stored_method(settings, result), settings, result, lineage)
