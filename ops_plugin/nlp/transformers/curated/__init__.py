"""spacy-curated-transformers, which the published `_trf` pipelines use."""
