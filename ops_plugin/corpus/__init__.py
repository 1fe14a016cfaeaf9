"""Annotating the rows of a corpus."""
