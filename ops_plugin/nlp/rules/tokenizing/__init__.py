"""spaCy's rule-based tokenizer, at the price of one split for each distinct piece of text."""
