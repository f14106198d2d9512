"""The arithmetic of a tree's splits. It needs no base, so it does not import NumPyro."""
