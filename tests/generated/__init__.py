"""Tests that draw models and pipelines at random, and look for differences that acceleration makes.

A seed decides the whole case. These environment variables choose the seeds:

    GENERATED_MODELS=5000 GENERATED_PIPELINES=200   the long run
    GENERATED_SEED=123 GENERATED_MODELS=1           one case again, or from that seed on
"""
