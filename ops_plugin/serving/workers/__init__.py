"""Annotating in other processes: sending them a pipeline, and getting docs back."""
