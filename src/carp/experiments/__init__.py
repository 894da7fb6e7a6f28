"""The papers' tables, and a user's own, as grids of settings over the compiler."""

from carp.experiments.runner import estimate_experiment, run_experiment

__all__ = ["estimate_experiment", "run_experiment"]
