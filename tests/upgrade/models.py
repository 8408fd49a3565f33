from django.db import models


class Call(models.Model):
    """One run of an action or a compensation. An atomic step's row commits only if the step does."""

    at = models.DateTimeField(auto_now_add=True)
    case = models.TextField()
    saga = models.TextField()
    name = models.TextField()
    key = models.TextField()
    action_key = models.TextField()  # of a compensation
    saw = models.TextField()  # the input or the results that it was given
