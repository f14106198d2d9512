"""Numerical tools that know no model: roots, quadrature, padding, precision and variates."""
