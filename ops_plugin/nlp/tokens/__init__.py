"""Reads and writes spaCy's docs, a batch at a time."""
