"""Expand a study into runs, and train them on this machine or on a SLURM cluster."""
