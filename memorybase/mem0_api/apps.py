from django.apps import AppConfig


class Mem0ApiConfig(AppConfig):
    name = "memorybase.mem0_api"
    label = "compat"
