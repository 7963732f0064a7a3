"""Build, check, run and finalize a training run."""
