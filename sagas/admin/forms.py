"""What an operator fills in before an action. Each form ends as one request to the engine."""

from typing import Any

from django import forms

from sagas.console import actions, words
from sagas.core import triggers
from sagas.errors import InvalidValue
from sagas.execution.operations import MAX_NOTE
from sagas.models import SagaInstance


class JSONText(forms.CharField):
    widget = forms.Textarea(attrs={"rows": 2, "class": "code", "spellcheck": "false"})

    def __init__(self, what: str, help_text: str) -> None:
        super().__init__(required=False, label=f"{what.capitalize()} (JSON, optional)", help_text=help_text)
        self.what = what

    def clean(self, value: Any) -> str:
        try:
            return actions.read_json(super().clean(value), self.what)
        except InvalidValue as error:
            raise forms.ValidationError(str(error)) from None


class ReasonForm(forms.Form):
    reason = forms.CharField(
        max_length=MAX_NOTE, widget=forms.Textarea({"rows": 2}), help_text="Kept in the history, with your name."
    )

    def __init__(self, data: Any, action: actions.Action, instance: SagaInstance | None = None) -> None:
        super().__init__(data, label_suffix="")
        self.action = action
        if instance:
            self.set_choices(instance)
        self.fields["reason"] = self.fields.pop("reason")

    def set_choices(self, instance: SagaInstance) -> None:
        """Offer the choices that this saga has now."""

    def request(self, actor: str) -> triggers.Request:
        request = self.build_request()
        request.actor, request.note = actor, self.cleaned_data["reason"]
        return request

    def build_request(self) -> triggers.Request:
        assert self.action.simple_request
        return self.action.simple_request()


class ResolveForm(ReasonForm):
    finding = forms.ChoiceField(label="What did you find?", widget=forms.RadioSelect)
    result = JSONText(
        "result", "If an action happened: what it would have returned. Later steps and its undo get this."
    )

    def set_choices(self, instance: SagaInstance) -> None:
        choices, stuck = [], actions.stuck_steps(instance)
        for step, undo in stuck:
            for happened, found in ((True, "happened, or I did it by hand"), (False, "did not happen")):
                forecast = actions.forecast(instance, triggers.Resolve(step, happened, "true"))
                if not forecast.refusal:
                    told = f"“{words.label(step, undo)}” {found}. {forecast.effect}"
                    choices.append((f"{'yes' if happened else 'no'}:{step}", told))
        self.fields["finding"].choices = choices  # type: ignore[attr-defined]
        if all(undo for _, undo in stuck):
            del self.fields["result"]

    def build_request(self) -> triggers.Request:
        answer, _, step = self.cleaned_data["finding"].partition(":")
        return triggers.Resolve(step, answer == "yes", self.cleaned_data.get("result", "null"))


class SignalForm(ReasonForm):
    name = forms.ChoiceField(label="Wait", widget=forms.RadioSelect)
    payload = JSONText("payload", "It becomes the wait's result.")

    def set_choices(self, instance: SagaInstance) -> None:
        waits = actions.open_waits(instance)
        choices = [(name, f"“{name}”. {effect}") for name, effect in waits.items()]
        self.fields["name"].choices = choices  # type: ignore[attr-defined]
        self.fields["name"].initial = choices[0][0] if len(waits) == 1 else None

    def build_request(self) -> triggers.Request:
        return triggers.Signal(self.cleaned_data["name"], self.cleaned_data["payload"])


FORMS = {actions.RESOLVE: ResolveForm, actions.SIGNAL: SignalForm}
