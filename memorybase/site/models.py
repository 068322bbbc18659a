"""The table of heartbeats."""

from django.db import models


class Pulse(models.Model):
    """A heartbeat: when the server last started, or when beat or a worker was last seen alive."""

    class Of(models.TextChoices):
        START = "start"
        BEAT = "beat"
        WORKER = "worker"

    name = models.CharField(max_length=16, primary_key=True, choices=Of)
    at = models.DateTimeField()
