"""The app of mem0's API. Its label is `compat`, by which its tables and migrations are stored."""

from django.apps import AppConfig


class Mem0ApiConfig(AppConfig):
    name = "memorybase.mem0_api"
    label = "compat"
