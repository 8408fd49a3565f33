"""Starts a scripted saga, and reads what it really did.

A step is named as in a script: "charge", or "undo_charge" for its compensation. The history calls both "charge".
"""

from django.conf import settings

from sagas.models import SagaInstance
from testbed import world
from testbed.scripts import scripted
from testbed.stage.models import Effect

# The effects of an order that completes, that is undone after its charge, and that is undone with no charge to refund.
DONE = ["reserve", "charge", "ship"]
REFUNDED = ["reserve", "charge", "undo_charge", "undo_reserve"]
RELEASED = ["reserve", "undo_reserve"]


def start(saga, input=None, *, key=None, lock=(), **scripts):
    """Start one of `testbed.stage.sagas`. Each further keyword is a step's script: see `testbed.scripts`."""
    return Run(saga.start(scripted(**scripts) | (input or {}), key=key, lock=lock).id)


def names(notes):
    """The steps that the notes are about."""
    return [note.name for note in notes]


class Run:
    """One saga, on real workers. Its lists are oldest first, and a wait that lasts too long fails the test."""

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
        found = [(effect.at, effect.name) for effect in self.outside_effects()]
        for alias in settings.DATABASES:
            found += Effect.objects.using(alias).filter(saga=self.id).values_list("at", "name")
        return [name for _, name in sorted(found)]

    # What the steps and the spy have noted, about one step or all. Each note has the step's `name`, and its time, `at`.

    def outside_effects(self, step=None):
        """The effects of steps that are not atomic."""
        return world.notes(self.id, "effect", step)

    def calls(self, step=None):
        """Each time that a step's code began: its `attempt`, `key` and `action_key`, and the worker's `release`."""
        return world.notes(self.id, "began", step)

    def held_calls(self, step=None):
        """Each time that it reached a `hold`."""
        return world.notes(self.id, "held", step)

    def finished_calls(self, step=None):
        """Each time that it returned or raised."""
        return world.notes(self.id, "left", step)

    def abandoned_calls(self, step=None):
        """Each time that its `heartbeat` raised `Abandoned`."""
        return world.notes(self.id, "abandoned", step)

    def messages(self, step=None):
        """Each message that was published: its `id`, `chain` and `errbacks`, and the task that it was sent `by`."""
        return world.notes(self.id, "sent", step)

    def tasks(self, step=None):
        """Each Celery task that began, with or without a message: its `id`, `parent` and `shadow`."""
        return world.notes(self.id, "task", step)

    def finished_tasks(self, state, step=None):
        """Each task that ended in that Celery state: "SUCCESS", "FAILURE" or "IGNORED"."""
        return world.notes(self.id, state, step)

    # Waiting

    def wait(self, condition):
        """Return the condition's first true value."""
        return world.wait(condition, self.__repr__)

    def wait_until_held(self, step):
        self.wait(lambda: self.held_calls(step))
        return self

    def wait_for_task(self, state, step, times=1):
        self.wait(lambda: len(self.finished_tasks(state, step)) >= times)
        return self

    def wait_for_history(self, event, step):
        self.wait(self.instance.history.filter(event=event, step=step).exists)
        return self

    def wait_for_child(self):
        return Run(self.wait(self.instance.children.first).id)

    def release(self, step):
        """Let the step past its `hold`, now and in every later attempt."""
        world.path(self.id, step).touch()
        return self

    def ends(self, state=None, effects=None):
        """Wait until it has ended or needs a person, assert the state and effects given, and return the instance."""
        self.wait(SagaInstance.objects.filter(id=self.id, state__in=["COMPLETED", "COMPENSATED", "FAILED"]).exists)
        instance = self.instance
        assert state in (None, instance.state), self
        assert effects in (None, self.effects), f"{self.effects} in place of {effects}: {self}"
        return instance
