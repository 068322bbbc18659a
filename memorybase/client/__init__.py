"""What our clients share. It runs in the user's process, and imports neither Django nor mem0."""
