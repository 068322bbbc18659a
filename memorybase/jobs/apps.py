"""The jobs app."""

from django.apps import AppConfig


class JobsConfig(AppConfig):
    name = "memorybase.jobs"
    label = "jobs"
