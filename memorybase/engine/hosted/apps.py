from django.apps import AppConfig


class HostedConfig(AppConfig):
    name = "memorybase.engine.hosted"
    label = "hosted"
