"""One short text at a time: single calls, the batcher, the example server, and a long soak."""
