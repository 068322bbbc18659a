"""Removes and rewrites what is stored: erasure, retention, upkeep and a base's `sensitive_data`."""
