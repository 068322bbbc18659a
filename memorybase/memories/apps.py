"""The Django app that holds bases and memories."""

from django.apps import AppConfig


class MemoriesConfig(AppConfig):
    name = "memorybase.memories"
    # The label is stored, in the names of tables and in the list of applied migrations.
    label = "bases"
