"""Benchmarks. Each prints its figures beside their targets, and exits non-zero on a miss."""
