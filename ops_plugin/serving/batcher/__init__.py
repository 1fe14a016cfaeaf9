"""Merges concurrent calls of one pipeline into batches."""
