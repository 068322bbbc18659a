"""Breaks a running installation, and checks that it has lost nothing."""
