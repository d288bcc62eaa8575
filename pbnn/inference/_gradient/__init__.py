"""The gradient of an `MLP` in Numba, which the samplers, Laplace and dropout share."""
