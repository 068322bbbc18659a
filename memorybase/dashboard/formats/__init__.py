"""Overrides of Django's number formats, by language. `FORMAT_MODULE_PATH` names this package."""
