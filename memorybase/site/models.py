from django.db import models


class Pulse(models.Model):
    """When one of the server's parts last gave a sign of life."""

    class Of(models.TextChoices):
        START = "start"
        BEAT = "beat"
        WORKER = "worker"

    name = models.CharField(max_length=16, primary_key=True, choices=Of)
    at = models.DateTimeField()
