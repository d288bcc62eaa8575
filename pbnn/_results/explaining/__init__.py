"""Shapley values of the predicted mean."""
