"""Generated programs that use a pipeline as people do, accelerated against stock spaCy on the CPU."""
