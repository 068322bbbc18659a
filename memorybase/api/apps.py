from django.apps import AppConfig


class ApiConfig(AppConfig):
    name = "memorybase.api"
    label = "api"
