"""A saved fit, read back."""

from collections.abc import Sequence

from torch import nn

from pbnn._files import FilePath
from pbnn._isolation import torch_defaults
from pbnn._results import Posterior, Stack, archive
from pbnn._results.approximation import APPROXIMATIONS  # which importing `inference` fills
from pbnn._results.stacking import archive as stack_archive
from pbnn.inference.built_in import stored_method
from pbnn.models.likelihoods import Likelihood


@torch_defaults()
def load(
    path: FilePath,
    *,
    network: nn.Module | Sequence[nn.Module] | None = None,
    likelihood: Likelihood | Sequence[Likelihood] | None = None,
) -> Posterior | Stack:
    """Read a fit or a stack that `save` wrote. Loading runs no code from the file.

    Without the file of its rows the fit still predicts, and whatever needs them names that file.

    Args:
        network: the module, if the fit used one. It is checked to be the same. For a stack it
            serves every member that used one, or is a list with one for each of those.
        likelihood: likewise, if the fit used a likelihood of your own.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> posterior = pbnn.fit(pbnn.BNN(pbnn.MLP([5])), X, y, pbnn.GPLimit())
        >>> posterior.save("fit.pbnn")
        >>> pbnn.load("fit.pbnn").model == posterior.model
        True
    """
    code = {"network": network, "likelihood": likelihood}
    with archive.opened(path) as contents:
        if not stack_archive.is_stack(contents[0]):
            return _posterior(archive.restored(*contents, APPROXIMATIONS, code))
        stored = stack_archive.restored(*contents, APPROXIMATIONS, code)
    return Stack._restored({name: _posterior(one) for name, one in stored.members.items()}, stored)


def _posterior(fit: archive.StoredFit) -> Posterior:
    model, outline, settings, result, lineage = fit
    return Posterior(model, outline, stored_method(settings, result), settings, result, lineage)
