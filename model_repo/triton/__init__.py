"""NVIDIA Triton: its model repository, a local server, and the scorer that calls it."""
