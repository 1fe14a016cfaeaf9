"""Generated spaCy pipelines and docs, accelerated against stock spaCy on the CPU."""
