"""thinc's own op tests, run on this backend with `python -m tests.upstream`."""
