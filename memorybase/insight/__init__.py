"""What leads from a low recall rate to its cause: figures, misses, diagnoses and test questions."""
