"""Filters for the admin's templates."""

import json
from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html

from sagas.console import saga_data, words
from sagas.core.durations import in_words

register = template.Library()

TONES = {
    "good": ("COMPLETED", "succeeded"),
    "undone": ("COMPENSATED", "compensated"),
    "bad": ("FAILED", "failed", "stuck", "undo stuck", "crashed", "timed out", "timed_out"),
    "warn": ("COMPENSATING", "retrying", "undo", "rejected", "late", "deadline", "cancelled", "interrupted"),
    "idle": ("pending", "skipped", "not run"),
}
TONE_OF = {word: tone for tone, listed in TONES.items() for word in listed}

register.filter("duration", in_words)
register.filter("open_calls", saga_data.open_calls)
register.filter("idempotency_keys", saga_data.keys)


@register.filter
def tone(word: str) -> str:
    return TONE_OF.get(word) or TONE_OF.get(word.partition(" ")[0], "busy")


@register.filter
def badge(word: str) -> str:
    return format_html('<span class="badge {}">{}</span>', tone(word), word)


@register.filter
def ago(moment: datetime) -> str:
    exact = (timezone.localtime(moment) if timezone.is_aware(moment) else moment).isoformat(" ", "seconds")
    return format_html('<time title="{}">{}</time>', exact, words.when(moment.timestamp()))


@register.filter
def number(count: int) -> str:
    return f"{count:,}"


@register.filter
def pretty(value: object, most: int = 20_000) -> str:
    """Indented JSON. It stops at `most` characters, so a megabyte costs no more than a page."""
    text = ""
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value):
        if len(text := text + piece) > most:
            return f"{text[:most]}\n… The saga's JSON download has the rest."
    return text
