"""A saga as teams write it by hand: a chain, a `link_error` callback and a row."""

from celery import chain, shared_task

from benchmarks.compare.models import WORKLOAD, TextbookSaga, work
from benchmarks.compare.ours import CELERY

ENDS = ("compare_textbooksaga", "NEW.state IN ('COMPLETED', 'COMPENSATED')")
OPEN = "SELECT count(*) FROM compare_textbooksaga WHERE state NOT IN ('COMPLETED', 'COMPENSATED')"


@shared_task
def step(pk, number):
    saga = TextbookSaga.objects.get(pk=pk)
    work(saga.context["number"], number)
    saga.state = {WORKLOAD.steps: "COMPLETED", -1: "COMPENSATED"}.get(number, str(number))
    saga.save(update_fields=["state"])


@shared_task
def compensate(request, error, traceback, pk):
    done = int(TextbookSaga.objects.get(pk=pk).state)
    chain(step.si(pk, -number) for number in range(done, 0, -1)).delay()


def workers():
    return [[*CELERY, "worker", "-I", __name__, "--without-mingle", "-c", "2"]]


def start(input):
    pk = TextbookSaga.objects.create(state="0", context=input).pk
    chain(step.si(pk, number) for number in range(1, WORKLOAD.steps + 1)).on_error(compensate.s(pk)).delay()
