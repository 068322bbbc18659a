import uuid
from pathlib import Path

from django.conf import settings
from django.db import models


class OperatorProfile(models.Model):
    """An embedding profile that the operator added. Its model never changes: only its calibration does."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=64, unique=True)
    description = models.TextField(default="")
    embedder = models.CharField(
        max_length=64, null=True, help_text="A provider of mem0's; null for a folder."
    )
    config = models.JSONField(default=dict, help_text="The provider's options.")
    api_key_variable = models.CharField(max_length=255, null=True)
    query_prefix = models.TextField(default="")
    passage_prefix = models.TextField(default="")
    english_only = models.BooleanField(default=False)
    witness = models.BinaryField(
        help_text="A fixed text's float32 vector, which shows if the model was swapped."
    )
    calibration = models.JSONField(default=dict)
    calibrated = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]

    @property
    def folder(self) -> Path:
        return Path(settings.DATA_DIR) / "profiles" / self.id.hex
