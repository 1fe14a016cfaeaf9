"""Runs a pipeline in several processes, or for many callers at once."""
