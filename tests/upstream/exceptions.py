"""Upstream tests that pass on stock and fail with the plugin on, each with the reason."""

EXCEPTIONS = {}
