"""The insight app."""

from django.apps import AppConfig


class InsightConfig(AppConfig):
    name = "memorybase.insight"
    label = "insight"
