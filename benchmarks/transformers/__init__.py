"""Transformer pipelines beside stock: their speed, their GPU memory and their answers."""
