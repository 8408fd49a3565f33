"""Starts a scripted saga, and reads what it really did."""

from django.conf import settings

from sagas.models import SagaInstance
from sagas.saga import registry
from testbed import world
from testbed.stage.models import Effect

DONE = ["reserve", "charge", "ship"]
REFUNDED = ["reserve", "charge", "undo_charge", "undo_reserve"]
RELEASED = ["reserve", "undo_reserve"]


def start(saga, *, key=None, lock=(), **scripts):
    return Run(registry[saga].start(scripts, key=key, lock=lock).id)


class Run:
    def __init__(self, id):
        self.id = id

    def __repr__(self):
        now = self.instance
        return f"<{now} {now.state}: {'; '.join(map(str, now.history))}\n{now.progress}>"

    @property
    def instance(self):
        return SagaInstance.objects.get(id=self.id)

    @property
    def effects(self):
        """All that lasted, in both databases and the outside world, in the order that it was done."""
        found = [(each.at, each.name) for each in self.notes("effect")]
        for alias in settings.DATABASES:
            found += Effect.objects.using(alias).filter(saga=self.id).values_list("at", "name")
        return [name for _, name in sorted(found)]

    def notes(self, what, name=None):
        return world.notes(self.id, what, name)

    def names(self, what):
        return [each.name for each in self.notes(what)]

    def wait(self, condition):
        return world.wait(condition, self.__repr__)

    def has(self, what, name, times=1):
        self.wait(lambda: len(self.notes(what, name)) >= times)
        return self

    def records(self, event, step):
        self.wait(self.instance.history.filter(event=event, step=step).exists)
        return self

    def release(self, name):
        world.path(self.id, name).touch()
        return self

    def ends(self, state=None, effects=None):
        """Wait until it has ended or needs a person, check how, and return the instance."""
        self.wait(SagaInstance.objects.filter(id=self.id, state__in=["COMPLETED", "COMPENSATED", "FAILED"]).exists)
        instance = self.instance
        assert state in (None, instance.state), self
        assert effects in (None, self.effects), f"{self.effects} in place of {effects}: {self}"
        return instance
