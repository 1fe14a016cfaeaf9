"""Tests that draw models, pipelines and programs at random, and look for differences that acceleration makes.

A seed decides the whole case. These environment variables choose the seeds:

    GENERATED_MODELS=5000 GENERATED_PIPELINES=200 GENERATED_PROGRAMS=100   the long run
    GENERATED_SEED=123 GENERATED_MODELS=1                                  one case again, or from it on
"""
