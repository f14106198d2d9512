"""Empirical Bayes."""

__all__: list[str] = []
