from django.apps import AppConfig


class RetrievalConfig(AppConfig):
    name = "memorybase.retrieval"
    label = "retrieval"
