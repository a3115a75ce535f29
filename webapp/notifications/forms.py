from typing import Any

from django import forms
from django.contrib.auth.models import User

from detector.errors import InputError
from webapp.notifications.models import Trigger, list_allowed_services
from webapp.notifications.sender import call_apprise
from webapp.notifications.services import SERVICES, identify_service, normalize_url

MAX_TARGETS_PER_USER = 10


class TargetForm(forms.Form):
    name = forms.CharField(max_length=100, widget=forms.TextInput({"placeholder": "Team channel"}))
    # A password input is never rendered with its value, also after an error.
    url = forms.CharField(
        label="URL",
        max_length=2000,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="A Slack, Discord or other webhook URL, or an Apprise URL such as mailtos://… It is not shown again.",
    )
    triggers = forms.MultipleChoiceField(
        choices=Trigger.choices,
        initial=Trigger.values,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Select at least one."},
    )

    def __init__(self, user: User, *args: Any) -> None:
        super().__init__(*args)
        self._user = user

    def clean_url(self) -> str:
        if self._user.notification_targets.count() >= MAX_TARGETS_PER_USER:
            raise forms.ValidationError(f"An account can have {MAX_TARGETS_PER_USER} targets. Delete one first.")
        url = normalize_url(self.cleaned_data["url"])
        try:
            key = identify_service(url)
        except InputError as error:
            raise forms.ValidationError(str(error)) from None
        if key not in list_allowed_services(self._user):
            raise forms.ValidationError(f"An admin has not allowed members to use {SERVICES[key].label} targets.")
        if error_text := call_apprise(url, None):
            raise forms.ValidationError(error_text)
        return url
