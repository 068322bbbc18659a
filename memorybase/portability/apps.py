"""The app's configuration. Its label, `transfer`, is stored in tables' names and migrations."""

from django.apps import AppConfig


class PortabilityConfig(AppConfig):
    name = "memorybase.portability"
    label = "transfer"
