"""Tests of `accelerate`, against the same models on thinc's own CPU backend."""
