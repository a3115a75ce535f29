from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm, UserCreationForm
from django.contrib.auth.models import User

from webapp.accounts import throttle


class SignInForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": "That name and password do not match."}

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        assert self.request
        username = self.cleaned_data["username"][:150]
        address = self.request.META.get("REMOTE_ADDR", "")[:64]
        if not throttle.record_attempt(username, address):
            raise forms.ValidationError(
                f"Too many wrong passwords. Try again in {throttle.WINDOW_MINUTES} minutes.", code="throttled"
            )
        cleaned = super().clean()
        throttle.clear_failed_logins(username, address)
        return cleaned


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100, label="What will use it?")
    detect_only = forms.BooleanField(
        required=False, label="Detection only", help_text="It can send images to a model, and nothing else."
    )


class MemberForm(UserCreationForm):
    class Meta:
        model = User
        fields = ("username", "is_superuser")
        labels = {"is_superuser": "Admin"}
        help_texts = {"username": "", "is_superuser": "Can change anybody's runs and use any path on the server."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["username"].widget.attrs.update(autofocus=False, autocomplete="off")
        self.fields["password1"].help_text = self.fields["password2"].help_text = ""
