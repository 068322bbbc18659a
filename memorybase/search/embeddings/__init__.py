"""Turns text into vectors: the embedding profiles, their encoders, and the models' files."""
