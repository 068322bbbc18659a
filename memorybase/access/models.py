import uuid

from django.contrib.auth.models import AbstractUser
from django.db import models

from memorybase import limits


class Account(AbstractUser):
    """Someone who signs in to the dashboard. An administrator is a superuser."""


class Permission(models.TextChoices):
    """From the narrowest to the widest: each allows all that those before it do."""

    READ = "read"
    WRITE = "write"
    MANAGE = "manage"


class Layer(models.TextChoices):
    PERSISTENT = "persistent", "Long-term memory"
    CONTEXTUAL = "contextual", "Sessions' messages"
    EPHEMERAL = "ephemeral", "Working memory"


class ApiKey(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    account = models.ForeignKey(Account, models.CASCADE, related_name="keys")
    name = models.CharField(max_length=limits.LABEL)
    digest = models.CharField(max_length=64, unique=True)
    prefix = models.CharField(max_length=16, help_text="The key's first characters, to tell keys apart by.")
    permission = models.CharField(max_length=16, choices=Permission)
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, null=True, related_name="keys")
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    layers = models.JSONField(null=True, help_text="Null for all of them.")
    expires_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)
