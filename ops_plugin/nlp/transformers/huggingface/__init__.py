"""spacy-transformers, which wraps the models of Hugging Face."""
