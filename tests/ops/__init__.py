"""One table of op cases (`cases/`), and the generic tests that each of its rows feeds."""
