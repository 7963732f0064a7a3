"""The files of runs and sweeps: atomic serialization, typed records, and the migration of earlier formats."""
