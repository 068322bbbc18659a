"""The reports that runs of upkeep leave."""

from django.db import models
from django.utils import timezone


class Report(models.Model):
    """What one run of upkeep did to one base, or with no base to the whole server."""

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, null=True, related_name="upkeep_reports")
    scheduled = models.BooleanField()
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    figures = models.JSONField(default=dict)
