"""The privacy app."""

from django.apps import AppConfig


class PrivacyConfig(AppConfig):
    name = "memorybase.privacy"
    label = "privacy"
