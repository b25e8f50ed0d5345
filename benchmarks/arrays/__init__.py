"""Workloads of lazy arrays."""
