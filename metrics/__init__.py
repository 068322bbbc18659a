"""Counts of agents' searches: the recall rate, the times taken and the scores."""
