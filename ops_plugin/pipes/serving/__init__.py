"""Runs a pipeline in several processes."""
