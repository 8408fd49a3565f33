"""Small steps, so that a test can say only what is particular to it."""

from sagas import Step
from tests.engine.lab.models import Effect


def named(name, function=lambda ctx: None):
    def call(ctx):
        return function(ctx)

    call.__name__ = name
    return call


def step(name, action=None, undo=None, **options):
    """A step that returns its name and records itself, beside a compensation `undo_NAME`, unless it is the pivot."""
    atomic = options.get("atomic")
    using = atomic if isinstance(atomic, str) else "default"

    def recording(name, function):
        def call(ctx):
            Effect.record(ctx, name, using=using)
            return function(ctx) if function else name

        return named(name, call)

    if not options.get("pivot"):
        options.setdefault("compensate", recording(f"undo_{name}", undo))
    return Step(recording(name, action), **options)


def raising(error):
    def call(ctx):
        raise error

    return call


def ending(instance):
    instance.refresh_from_db()
    return instance.state, instance.reason


def events(instance, step):
    return [entry.event for entry in instance.history if entry.step == step]


COMPLETED = ("COMPLETED", "")
