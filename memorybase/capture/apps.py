"""The Django app that holds capture's tables."""

from django.apps import AppConfig


class CaptureConfig(AppConfig):
    name = "memorybase.capture"
    # The label is stored, in the names of tables and in the list of applied migrations.
    label = "memories"
