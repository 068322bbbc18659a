"""Measurements of speed and quality. docs/benchmarks.md gives their commands and figures."""
