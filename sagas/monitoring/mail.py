"""Tells ADMINS of FAILED sagas, many to a mail. What they were told is recorded last, so a crash loses nothing."""

from collections.abc import Iterator, Sequence
from uuid import UUID

from django.conf import settings
from django.core import mail
from django.db.models import Exists, Max, OuterRef, Subquery
from django.db.models.functions import Coalesce
from django.urls import NoReverseMatch, reverse

from sagas.conf import setting
from sagas.console import statistics, words
from sagas.core.history import EntryType
from sagas.execution import runtime
from sagas.models import HistoryEntry, Notice, PeriodicRun, SagaInstance

EVERY = 60  # seconds between two mails, at least
BATCH = 5_000
GROUPS = 20
TIMEOUT = 10  # Django's default is to wait for ever, and this runs in the sweep's worker


def tell_admins() -> None:
    failed = SagaInstance.objects.failed()
    Notice.objects.exclude(Exists(failed.filter(id=OuterRef("saga")))).delete()
    stuck = HistoryEntry.objects.filter(saga=OuterRef("id"), event=EntryType.STUCK.value).values("saga")
    changed = failed.exclude(Exists(Notice.objects.filter(saga=OuterRef("id"), version=OuterRef("version")))).annotate(
        entry=Coalesce(Subquery(stuck.annotate(latest=Max("id")).values("latest")), 0),
        notified=Subquery(Notice.objects.filter(saga=OuterRef("id")).values("entry")),
    )
    sagas = list(changed.only("type", "last_error", "updated_at", "version").order_by("-id")[:BATCH])
    if newly_failed := [saga for saga in sagas if saga.entry != saga.notified]:
        if not PeriodicRun.take_turn("mail", EVERY, runtime.current.now()):
            return
        subject = f"{words.counted(len(newly_failed), 'saga')} {'needs' if len(newly_failed) == 1 else 'need'} a person"
        timeout = getattr(settings, "EMAIL_TIMEOUT", None)  # Django 6.1 has no such setting when MAILERS is set
        connection = mail.get_connection(timeout=timeout or TIMEOUT)
        mail.mail_admins(subject, "\n".join(_lines(newly_failed, failed.count())), connection=connection)
    notices = [Notice(saga=saga.id, version=saga.version, entry=saga.entry) for saga in sagas]
    Notice.objects.bulk_create(
        notices, 500, update_conflicts=True, update_fields=["version", "entry"], unique_fields=["saga"]
    )


def _lines(newly_failed: Sequence[SagaInstance], total: int) -> Iterator[str]:
    groups = statistics.by_last_error((saga.type, saga.last_error, saga.id, saga.updated_at) for saga in newly_failed)
    counts = f"Newly FAILED: {len(newly_failed):,}. FAILED in all: {total:,}."
    yield f"{counts} Each stays so until it is resumed or resolved.\n"
    for group in groups[:GROUPS]:
        yield words.printable(f"{group.count:,} x {group.type}, at {group.step or 'an unknown step'}: {group.error}")
        yield f"    {_link_or_command(group.example)}\n"
    if len(groups) > GROUPS:
        yield f"And {words.counted(len(groups) - GROUPS, 'other error')}.\n"
    yield "To list them all: manage.py sagas list --state FAILED"


def _link_or_command(saga: UUID) -> str:
    try:
        if site := setting("SITE_URL"):
            return f"{site.rstrip('/')}{reverse('admin:sagas_sagainstance_change', args=[saga])}"
    except NoReverseMatch:  # a host with no admin
        pass
    return f"manage.py sagas show {saga}"
