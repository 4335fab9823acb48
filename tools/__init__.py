"""The command line, the simulated camera, the demo and the benchmarks."""
