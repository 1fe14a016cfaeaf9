"""Finds what spaCy's `Matcher` finds, in a whole batch of docs at once."""
