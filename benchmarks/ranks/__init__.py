"""Workloads that train a model."""
