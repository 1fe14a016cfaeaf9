"""spaCy's scores, counted over all the examples of an evaluation at once."""
