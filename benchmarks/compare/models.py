import time

from django.conf import settings
from django.db import models

from benchmarks.compare.trials import Workload

WORKLOAD: Workload = settings.TRIAL.workload
EFFECTS_IN = WORKLOAD.atomic if isinstance(WORKLOAD.atomic, str) else "default"


class Refused(Exception):
    pass


class Effect(models.Model):
    saga = models.IntegerField()
    step = models.IntegerField()  # negative for a compensation


class TextbookSaga(models.Model):
    state = models.TextField()
    context = models.JSONField()


def insert(saga, step):
    Effect.objects.using(EFFECTS_IN).create(saga=saga, step=step)


def work(saga, step, insert=insert):
    """Every contender's step number `step`, from 1, or with a minus its compensation."""
    if WORKLOAD.wait:
        time.sleep(WORKLOAD.wait)
    if step == WORKLOAD.steps and WORKLOAD.fails(saga):
        raise Refused
    insert(saga, step)
