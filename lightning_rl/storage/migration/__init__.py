"""Conversion of what release 0.1 (format 1) stored to the current format. No other package knows its names.

Every function converts in memory; no stored file is rewritten.
"""
