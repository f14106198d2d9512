"""The command line: a thin skin over the package's functions."""
