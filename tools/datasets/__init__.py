"""Labelled pictures and point clouds, for training and benchmarks."""
