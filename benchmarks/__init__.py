"""Benchmarks whose results the manual cites. They are not part of the test suite."""
