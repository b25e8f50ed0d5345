"""Workloads of language models."""
