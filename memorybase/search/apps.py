"""The search app. Its label is stored in table names and migrations, and so differs from its name."""

from django.apps import AppConfig


class SearchConfig(AppConfig):
    name = "memorybase.search"
    label = "retrieval"
