"""The fast forms of spaCy's trainable components."""
