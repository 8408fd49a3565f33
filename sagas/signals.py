"""Django signals. Each follows a commit, so a crash can lose one: use `on_end` for what must happen."""

from django.dispatch import Signal

saga_ended = Signal()  # sender: the saga's type; `instance` has just become COMPLETED or COMPENSATED
saga_failed = Signal()  # sender: the saga's type; `instance` has just become FAILED
swept = Signal()  # sender: None; a sweep has finished, so housekeeping may take its turn
