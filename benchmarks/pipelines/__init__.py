"""Whole components and pipelines beside stock CupyOps."""
