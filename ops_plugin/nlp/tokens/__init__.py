"""A batch of texts as columns, where it comes from, and how it reaches docs."""
