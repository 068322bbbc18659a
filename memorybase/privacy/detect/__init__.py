"""Finds personal data and credentials in a text, in linear time. Start at `scan.find_sensitive`."""
