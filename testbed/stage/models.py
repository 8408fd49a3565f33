import time

from django.db import models


class Effect(models.Model):
    """Something that an atomic step did. It lasts only if the step's transaction commits."""

    saga = models.UUIDField(db_index=True)
    name = models.TextField()
    at = models.FloatField(default=time.time)


class Account(models.Model):
    name = models.TextField(primary_key=True)
    balance = models.IntegerField(default=0)
