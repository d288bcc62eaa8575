"""Hamiltonian Monte Carlo (Neal 1996) and the No-U-Turn sampler (Hoffman and Gelman 2014)."""

from pbnn.inference.mcmc.method import HMC, NUTS, SGHMC

__all__ = ["HMC", "NUTS", "SGHMC"]
