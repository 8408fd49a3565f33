"""What the engine announces to the layers above it, such as monitoring. The public signals are in `sagas.signals`."""

from django.dispatch import Signal

saga_starting = Signal()  # `trace`: a dict to fill, which is stored with the saga
saga_changed = Signal()  # `change`, once it has committed
attempt_starting = Signal()  # `attempt`, and `stack`: an ExitStack that lasts while users' code runs
attempt_raised = Signal()  # `attempt`, `error`, and `committed`: whether its success was stored all the same
events_committed = Signal()  # `alias` and `events`: they are in that database's outbox
