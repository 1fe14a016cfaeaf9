"""What `spacy pretrain` does around the encoder: reading texts, masking words, and the objectives."""
