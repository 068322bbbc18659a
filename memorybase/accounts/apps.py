"""The accounts app. Its label is "access", which its tables and migrations are stored under."""

from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "memorybase.accounts"
    label = "access"
