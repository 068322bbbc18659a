from django.db import models

from memorybase.privacy.fields import UserJSONField


class Reply(models.Model):
    """The answer to a POST that had an Idempotency-Key."""

    key = models.ForeignKey("access.ApiKey", models.CASCADE, db_index=False)
    name = models.CharField(max_length=64, help_text="A digest of the Idempotency-Key.")
    request = models.CharField(max_length=64, help_text="A digest of the path and the body.")
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, null=True)
    job = models.ForeignKey("jobs.Job", models.CASCADE, null=True)
    status = models.PositiveSmallIntegerField(null=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    body = UserJSONField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["key", "name"], name="one_reply_per_name")]
