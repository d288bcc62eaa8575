"""What a missing input could be, given the rest of its row."""

import numpy as np

from pbnn._data.inputs import InputEncoder

DONORS = 2_000
DECIMALS = 12  # so that rounding errors do not choose among donors that are equally near


class Imputer:
    """Predictive mean matching (Little 1988): values come from donor rows that predict alike.

    The prediction is a ridge regression of the unknown features on the known ones.
    """

    def __init__(self, inputs: InputEncoder, features: np.ndarray) -> None:
        order = np.random.default_rng(0).permutation(len(features))
        self.donors = donors = inputs.reals(features[order[:DONORS]])
        self.centre, spread = donors.mean(0), donors.std(0)
        self._is_number = np.zeros(donors.shape[1], bool)
        for column, span in zip(inputs.used, inputs.spans, strict=True):
            # A date with seasons is taken from its donor as it is, or its waves would not fit it.
            if column.kind != "category" and not column.seasons:
                self._is_number[span.start] = True
        self.spread = np.where(self._is_number & (spread > 0), spread, 1.0)
        z = (donors - self.centre) / self.spread
        self.precision = np.linalg.inv(z.T @ z + len(spread) * np.eye(len(spread)))
        self._pulls = z @ self.precision
        self.leverages = (self._pulls * z).sum(1)

    def draws(self, row: np.ndarray, unknown: np.ndarray, count: int) -> np.ndarray:
        """(count, unknown features), for one row and a mask over its features."""
        row, unknown = row[: len(self.spread)], unknown[: len(self.spread)]  # less any groups
        donors, spread = self.donors[:, unknown], self.spread[unknown]
        inverse = np.linalg.inv(self.precision[np.ix_(unknown, unknown)])
        residuals = self._pulls[:, unknown] @ inverse
        # As if each donor had been left out, or the residuals of a wide table would be too small.
        residuals /= 1 - (self.leverages - (residuals * self._pulls[:, unknown]).sum(1))[:, None]
        z = (row - self.centre) / self.spread
        own = row[unknown] - spread * (inverse @ (self.precision[unknown] @ z))
        gaps = own - (donors - spread * residuals)
        distances = np.square(gaps / spread).sum(1).round(DECIMALS)
        nearest = np.resize(distances.argsort(kind="stable")[:count], count)
        moved = donors[nearest] + gaps[nearest] * self._is_number[unknown]
        return moved.clip(donors.min(0), donors.max(0))
