from django.db import models


class Effect(models.Model):
    """Something that a step did. Tests judge by these, not by what the engine says."""

    saga = models.UUIDField(db_index=True)
    name = models.TextField()
    detail = models.JSONField(null=True)

    @classmethod
    def record(cls, ctx, name, detail=None, using="default"):
        cls.objects.using(using).create(saga=ctx.saga_id, name=name, detail=detail)

    @classmethod
    def of(cls, instance, using="default"):
        return list(cls.objects.using(using).filter(saga=instance.id).order_by("id").values_list("name", flat=True))
