from django.apps import AppConfig


class DashboardConfig(AppConfig):
    name = "memorybase.dashboard"
    label = "dashboard"
