from django.db import models

from memorybase.privacy.fields import UserTextField


class Receipt(models.Model):
    """What one batch of an import added. It holds no text, and is what makes an undo exact."""

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="receipts")
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+")
    part = models.CharField(max_length=32)
    rows = models.JSONField(help_text="Pairs of a primary key, and a number that changes when the row does.")


class Rejections(models.Model):
    """The rows that one batch of an import rejected."""

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="rejections")
    lines = UserTextField(help_text="JSON Lines, as they are downloaded.")


class Pulled(models.Model):
    """A memory that came from a mem0 project. Once it is deleted here, no later pull brings it back."""

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+")
    job = models.ForeignKey("jobs.Job", models.SET_NULL, null=True, related_name="+")
    memory_id = models.UUIDField(db_index=True)
