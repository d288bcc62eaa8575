"""Running a method past a frozen trunk, whose features are then worked out only once."""

from collections.abc import Callable
from dataclasses import replace

import torch

from pbnn._results.result import Result, keeping
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows


def on_head(model: BoundModel, data: Rows, infer: Callable[[BoundModel, Rows], Result]) -> Result:
    """Run `infer` on the layers after the trunk, and give its result for the whole network."""
    network = model.network
    if network.head is network:
        return infer(model, data)

    def whole(result: Result) -> Result:
        approximation = result.approximation.restore(model, data, result.approximation.tensors())
        return replace(result, approximation=approximation)

    with torch.no_grad():
        features = network.features(data.x)
    with keeping(whole):
        return whole(infer(replace(model, network=network.head), replace(data, x=features)))
