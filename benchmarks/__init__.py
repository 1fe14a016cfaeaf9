"""Speed and accuracy measurements. docs/benchmarks.md describes the method."""
