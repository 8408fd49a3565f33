"""manage.py sagas: the console for a terminal and for scripts."""

import json
import os
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.core.serializers.json import DjangoJSONEncoder

from sagas import conf, health
from sagas.console import actions, diagrams, listing, saga_data, words
from sagas.core import triggers
from sagas.core.durations import in_words
from sagas.core.progress import State
from sagas.definition.registry import registry
from sagas.errors import InvalidValue, NotAllowed
from sagas.models import SagaInstance
from sagas.recovery import retention
from sagas.serialization.text import clean

Answer = tuple[Any, Iterable[str]]  # for --json, and for a person


class Command(BaseCommand):
    help = "See how sagas stand, and act on them."
    requires_system_checks = []  # some other app's warning must not stand between an operator and a stuck saga
    exit_with = ""

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="answer in JSON")
        commands = parser.add_subparsers(dest="command", required=True)

        def command(name: str, help: str, *, of_one: bool = False) -> ArgumentParser:
            own = commands.add_parser(name, help=help, description=help)
            own.add_argument("--json", action="store_true", default=SUPPRESS, help="answer in JSON")
            for option in ("--settings", "--pythonpath"):  # Django's, which people also put last
                own.add_argument(option, default=SUPPRESS, help=SUPPRESS)
            if of_one:
                own.add_argument("id", help="the saga's id, or its key")
            return own

        command("status", "Say what is wrong, and exit 1 if anything is.")
        listed = command("list", "List sagas, latest first; open ones by state.")
        listed.add_argument("q", nargs="?", default="", metavar="search", help="an id or key, or how it begins")
        listed.add_argument("--state", default="", help="a state, a milestone, open or overdue")
        listed.add_argument("--type", default="")
        listed.add_argument("--limit", type=int, default=listing.PAGE)
        command("show", "Show one saga, with its history.", of_one=True)
        acts = {name: command(name, action.description, of_one=True) for name, action in actions.ACTIONS.items()}
        for each in acts.values():
            each.add_argument("--note", "--reason", default="", help="why; kept in the history")
            each.add_argument("--actor", help="who; by default your login")
        acts["resolve"].add_argument("step")
        finding = acts["resolve"].add_mutually_exclusive_group(required=True)
        finding.add_argument("--happened", action="store_true", help="the stuck call took effect, or you did it")
        finding.add_argument("--not-happened", action="store_true", help="it had no effect")
        acts["resolve"].add_argument("--result", default="", help="JSON: what the action would have returned")
        acts["signal"].add_argument("name")
        acts["signal"].add_argument("--payload", default="", help="JSON")
        drawn = command("diagram", "Print a definition as Mermaid; with no name, who listens to which events.")
        drawn.add_argument("name", nargs="?")
        command("prune", "Delete now all that is older than the retention period.")

    def handle(self, *args: Any, command: str, **options: Any) -> None:
        try:
            data, lines = (
                self.act(command, **options) if command in actions.ACTIONS else getattr(self, command)(**options)
            )
        except (InvalidValue, NotAllowed) as error:
            raise CommandError(words.printable(str(error))) from None
        if options["json"]:
            self.stdout.write(json.dumps(data, cls=DjangoJSONEncoder, indent=2))
        else:
            self.stdout.write("\n".join(words.printable(line).rstrip() for line in lines))
        if self.exit_with:
            raise CommandError(self.exit_with)

    def status(self, **options: Any) -> Answer:
        checked = health.check()
        faults = checked.faults(thorough=True)
        if checked.failed:
            faults.insert(0, f"FAILED, and in need of a person: {checked.failed:,}. See: sagas list --state FAILED")
        self.exit_with = f"{words.counted(len(faults), 'problem')}." if faults else ""
        rows = [
            ("Open", ", ".join(f"{count:,} {state}" for state, count in checked.states.items()) or "none"),
            ("Sweep", "has never run" if checked.sweep_age is None else f"ran {in_words(checked.sweep_age)} ago"),
            *(
                ("Queue", f"{queue.waiting:,} waiting in {words.queue(queue.name)}, up to {in_words(queue.oldest)}")
                for queue in checked.queues
            ),
            *(("Problem", fault) for fault in faults),
        ]
        return {"ok": not faults, "problems": faults, **asdict(checked)}, _table(rows)

    def list(self, q: str, state: str, type: str, limit: int, **options: Any) -> Answer:
        if limit < 1:
            raise InvalidValue("--limit must be 1 or more.")
        known = {"OPEN": listing.OPEN, "OVERDUE": listing.OVERDUE} | {each.value: each.value for each in State}
        selection = listing.Selection(q, known.get(state.strip().upper(), state.strip()), type.strip())
        page = selection.page(size=min(limit, 1_000))
        sagas = page.sagas
        while page.next and len(sagas) < limit:
            page = selection.page(page.next, min(limit - len(sagas), 1_000))
            sagas += page.sagas
        if page.next or page.capped:
            self.stderr.write("More may match. Raise --limit, or narrow the search.")
        rows = [
            (str(s.id), s.type, s.key or "", s.state, _steps(s), s.last_error.partition("\n")[0][:100]) for s in sagas
        ]
        heading = ("ID", "TYPE", "KEY", "STATE", "STEP", "ERROR")
        return [saga_data.summary(saga) for saga in sagas], _table([heading, *rows]) if rows else ["No saga matches."]

    def show(self, id: str, **options: Any) -> Answer:
        saga = _find(id)
        data = saga_data.as_dict(saga)
        data["actions"] = [action.name for action, forecast in actions.forecasts(saga).items() if not forecast.refusal]
        return data, _story(data)

    def act(self, command: str, id: str, note: str, actor: str | None, **options: Any) -> Answer:
        saga, simple_request = _find(id), actions.ACTIONS[command].simple_request
        if simple_request:
            request = simple_request()
        elif command == "resolve":  # the step may be given as `show` prints it
            labels = {words.label(step, undo): step for step, undo in actions.stuck_steps(saga)}
            step = labels.get(options["step"], options["step"])
            request = triggers.Resolve(step, options["happened"], actions.read_json(options["result"], "result"))
        else:
            request = triggers.Signal(options["name"], actions.read_json(options["payload"], "payload"))
        request.actor = actor or os.environ.get("SUDO_USER") or os.environ.get("USER") or "command line"
        request.note = note
        actions.perform(saga, request)
        saga.refresh_from_db()
        return saga_data.summary(saga), [f"Applied. {saga} is {saga.state}."]

    def diagram(self, name: str | None, **options: Any) -> Answer:
        if name is not None and name not in registry:
            raise InvalidValue(
                f'No saga is named "{name}". There are: {words.comma_list(sorted(registry), 50) or "none"}.'
            )
        text = diagrams.of_events() if name is None else diagrams.of_saga(registry[name])
        return {"mermaid": text}, text.split("\n")

    def prune(self, **options: Any) -> Answer:
        if conf.retention() is None:
            raise NotAllowed('Nothing is deleted until SAGAS["RETENTION"] is set.')
        gone = retention.prune()
        return gone, [f"Deleted {words.counted(gone['sagas'], 'saga')} and {words.counted(gone['events'], 'event')}."]


def _find(text: str) -> SagaInstance:
    found = list(SagaInstance.objects.filter(id__in=listing.find_exact(text)))
    if not found:
        raise InvalidValue(f'No saga has the id or key "{text}".')
    if len(found) > 1:
        raise InvalidValue(
            f"Several have that key; give an id: {words.comma_list(f'{s.id} ({s.type})' for s in found)}."
        )
    return found[0]


def _steps(saga: SagaInstance) -> str:
    return words.comma_list((step for step, _ in saga_data.open_calls(saga)), 3)


def _table(rows: Sequence[Sequence[str]], indent: str = "") -> Iterator[str]:
    cells = [[words.printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return (indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in cells)


def _story(data: dict[str, Any]) -> Iterator[str]:
    facts = [(name.capitalize(), str(data[name] or "")) for name in ("id", "type", "key", "state", "reason")]
    facts += [("Parent", str(data["parent_id"] or "")), ("Started", f"{data['started_at']:%Y-%m-%d %H:%M:%S %Z}")]
    facts += [("Now", f"{call['step']} {call['standing']}") for call in data["current"]]
    facts += [("Error", line) for line in data["last_error"].split("\n")]
    facts += [("Known as", "{key}, the idempotency key of {step}".format(**each)) for each in data["idempotency_keys"]]
    facts += [("Lock", f"{lock['name']}, held by {lock['holder'] or 'nobody'}") for lock in data["locks"]]
    facts += [("Children", "{parent_step}: {count:,} {state}".format(**group)) for group in data["children"]]
    facts += [(name.capitalize(), clean(json.dumps(data[name], ensure_ascii=False))) for name in ("input", "results")]
    facts += [("You may", ", ".join(data["actions"]))]
    yield from _table([fact for fact in facts if fact[1]])
    yield from ("", "Steps", *_table([(step["name"], step["state"]) for step in data["steps"]], "  "), "", "History")
    history = [
        (
            f"{entry['at']:%Y-%m-%d %H:%M:%S}",
            words.label(entry["step"], entry["compensation"]),
            f"#{entry['attempt']}" if entry["attempt"] else "",
            entry["event"],
            "" if entry["seconds"] is None else in_words(entry["seconds"]),
            entry["error"] or ": ".join(filter(None, (entry["actor"], entry["note"]))),
        )
        for entry in data["history"]
    ]
    yield from _table(history, "  ")
