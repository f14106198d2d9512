"""Calls the peers that run in R. PTJAX_RSCRIPTS lists Rscript programs to try, as PATH does."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np


@cache
def find_rscript(package):
    """An Rscript that has the package, or None."""
    for program in os.environ.get("PTJAX_RSCRIPTS", "Rscript").split(os.pathsep):
        probe = [program, "-e", f"loadNamespace('{package}')"]
        if (
            shutil.which(program)
            and subprocess.run(probe, capture_output=True, check=False).returncode == 0
        ):
            return program
    return None


def run_peer(package, parts, seed=0, peer=None):
    """Send the arrays `parts` to peers.R, and return what it writes."""
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "in"), Path(folder, "out")
        np.concatenate([np.ravel(part) for part in parts], dtype=float).tofile(given)
        script = Path(__file__).with_name("peers.R")
        subprocess.run(
            [find_rscript(package), script, package, given, result, str(seed), peer or package],
            check=True,
            capture_output=True,
        )
        return np.fromfile(result)
