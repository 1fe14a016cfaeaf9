"""A fast, repeatable CUDA backend for thinc and spaCy."""
