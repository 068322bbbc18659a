from django.apps import AppConfig


class SearchConfig(AppConfig):
    name = "memorybase.search"
    label = "retrieval"
