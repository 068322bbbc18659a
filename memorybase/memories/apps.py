from django.apps import AppConfig


class MemoriesConfig(AppConfig):
    name = "memorybase.memories"
    label = "bases"
