"""Helpers and pytest plugins that several folders of tests use."""
