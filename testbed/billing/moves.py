"""What a script may ask of a billing task. Each move is given the task and the id of the saga that sent it."""

from testbed import world


def step_of(task):
    return task.name.removeprefix("billing.")


def take_effect(task, saga):
    world.note(saga, "effect", step_of(task))


def hold(task, saga):
    """Wait until the test calls `run.release(step)`."""
    world.wait(world.path(saga, step_of(task)).exists, every=0.05)


def refuse(task, saga):
    """Reply with what the saga's `reject_if` takes for a refusal."""
    return {"refused": "over_limit"}


def raise_error(task, saga):
    raise RuntimeError("boom")


def send_extra_replies(task, saga):
    """Reply three times now, as well as once on returning."""
    for _ in range(3):
        task.app.signature(task.request.callbacks[0]).delay({})


def lose_reply(task, saga):
    """Send no reply on returning."""
    task.request.callbacks = None
