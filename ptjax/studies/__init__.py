"""Simulation studies: many methods on many simulated data sets, batched, sharded and resumable."""

from ptjax.studies.methods.base import on_host
from ptjax.studies.results import Study, load_study
from ptjax.studies.runner import run_study, simulate_replicate

__all__ = ["Study", "load_study", "on_host", "run_study", "simulate_replicate"]
