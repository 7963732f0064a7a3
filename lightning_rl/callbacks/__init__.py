"""Callbacks that run between training iterations. Their intervals are in frames, never in Lightning's steps."""
