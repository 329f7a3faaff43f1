"""Input preparation, the networks, the registry, and the embedded and Triton scorers."""
