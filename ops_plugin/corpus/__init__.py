"""Reads users' files, and annotates the rows of a corpus."""
