"""The app that owns upkeep's reports."""

from django.apps import AppConfig


class ErasureConfig(AppConfig):
    name = "memorybase.erasure"
    # The label is stored, in the names of tables and migrations.
    label = "upkeep"
