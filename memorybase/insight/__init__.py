"""Leads from a low recall rate to its cause, by trends, misses, diagnoses and test questions."""
