"""Serving many callers from one pipeline, and one caller from many processes."""
