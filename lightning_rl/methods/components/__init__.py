"""Learners, exploration and input pipelines that methods are composed of."""
