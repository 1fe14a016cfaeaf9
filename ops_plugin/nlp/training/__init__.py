"""What `spacy train` does around its steps: reading the corpus, finding labels, and saving."""
