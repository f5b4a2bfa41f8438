"""What runs: sources, kernels on each server, and shuffles between them."""
