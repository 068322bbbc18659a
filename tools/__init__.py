"""Tools for development, and what tests and benchmarks share. The product imports none of them."""
