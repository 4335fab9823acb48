"""Benchmarks, each with its peer or its ground truth in the same run."""
