"""The app that owns the hosted engine's tables."""

from django.apps import AppConfig


class HostedConfig(AppConfig):
    name = "memorybase.engine.hosted"
    label = "hosted"
