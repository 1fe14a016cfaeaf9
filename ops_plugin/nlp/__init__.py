"""Private: everything that knows spaCy."""
