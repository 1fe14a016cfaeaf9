"""Runs the stages of a pipeline on batches, and hands docs to all other components."""
