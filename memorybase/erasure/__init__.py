"""Looks after what is stored: retention, erasure, and applying a base's `sensitive_data`."""
