"""`run --slurm`: a sweep's runs as the tasks of a Slurm job array."""

from benchmarks.cluster.resources import Slurm

__all__ = ["Slurm"]
