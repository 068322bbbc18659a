"""Finds sensitive data in users' text, and encrypts, redacts or blocks it."""
