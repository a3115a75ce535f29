from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import SESSION_KEY, login, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.contrib.auth.views import LoginView
from django.contrib.sessions.models import Session
from django.core.exceptions import NON_FIELD_ERRORS, PermissionDenied
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from webapp.accounts.forms import MemberForm, SignInForm, TokenForm
from webapp.accounts.models import Token
from webapp.accounts.owner import OWNER, ensure_owner, find_owner_token, is_valid_link_key
from webapp.core.access import get_request_user
from webapp.core.errors import Conflict

NEW_TOKEN_COOKIE = "immlab_new_token"
NEXT_COOKIE = "immlab_next"


class SignInView(LoginView):
    template_name = "accounts/login.html"
    form_class = SignInForm

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        response = super().get(request, *args, **kwargs)
        # The owner signs in through a printed link, which cannot carry the `next` URL.
        _set_cookie(response, NEXT_COOKIE, self.get_redirect_url(), "/login/link", max_age=900)
        return response

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_invalid(form)
        if form.has_error(NON_FIELD_ERRORS, "throttled"):
            response.status_code = 429
        return response


@login_not_required
@never_cache
@require_GET
def sign_in_by_link(request: HttpRequest) -> HttpResponse:
    """Sign the owner in with the printed link's `key`, the browser's single-use `once`, or the owner's `token`."""
    owner = User.objects.filter(username=OWNER).first()
    token = Token.find(request.GET.get("token", ""))
    if owner and (
        is_valid_link_key(request.GET.get("key", ""))
        or default_token_generator.check_token(owner, request.GET.get("once"))
        or (token and token.user == owner and not token.detect_only)
    ):
        login(request, owner)
    elif not request.user.is_authenticated:
        messages.error(request, "That link no longer works. Run “immlab link” on the server for a new one.")
        return redirect("accounts:login")
    next_url = request.COOKIES.get(NEXT_COOKIE, "")
    is_safe = next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, None)
    response = redirect(next_url if is_safe else "/")
    response.delete_cookie(NEXT_COOKIE, "/login/link")
    return response


@never_cache
@require_GET
def show_account(request: HttpRequest) -> HttpResponse:
    secret = request.COOKIES.get(NEW_TOKEN_COOKIE, "")
    token = Token.find(secret)
    response = _render_account_page(request, new_token=token and token.user == request.user and secret)
    response.delete_cookie(NEW_TOKEN_COOKIE, "/account")
    return response


@never_cache
@require_POST
def create_token(request: HttpRequest) -> HttpResponse:
    form = TokenForm(request.POST)
    if not form.is_valid():
        return _render_account_page(request, token_form=form)
    # A cookie carries the secret across the redirect, so a reload creates no second token and the server stores none.
    response = redirect("accounts:account")
    _set_cookie(response, NEW_TOKEN_COOKIE, Token.issue(get_request_user(request), **form.cleaned_data), "/account")
    return response


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    token = get_object_or_404(get_request_user(request).tokens, pk=token_id)
    is_owner_token = token == find_owner_token()
    token.delete()
    message = "The token is revoked."
    if is_owner_token:
        ensure_owner()
        message += " The file now holds a new one."
    messages.success(request, message)
    return redirect("accounts:account")


@require_POST
def change_password(request: HttpRequest) -> HttpResponse:
    form = _build_password_form(get_request_user(request), request.POST)
    if not form.is_valid():
        return _render_account_page(request, password_form=form)
    update_session_auth_hash(request, form.save())
    messages.success(request, "Your password is changed.")
    return redirect("accounts:account")


@require_POST
def add_member(request: HttpRequest) -> HttpResponse:
    _require_admin(request)
    form = MemberForm(request.POST)
    if not form.is_valid():
        return _render_account_page(request, member_form=form)
    messages.success(request, f"{form.save().username} can now sign in.")
    return redirect("accounts:account")


@require_POST
def set_member_active(request: HttpRequest, user_id: int) -> HttpResponse:
    _require_admin(request)
    member = get_object_or_404(User, pk=user_id)
    if member.username == OWNER or member == request.user:
        raise Conflict("The owner's account and your own cannot be disabled.")
    was_active = member.is_active
    member.is_active = request.POST.get("active") == "true"
    member.save(update_fields=["is_active"])
    # Sessions and tokens from before an account was disabled must not work after it is enabled again.
    if member.is_active != was_active:
        _revoke_credentials(member)
    return redirect("accounts:account")


def _revoke_credentials(user: User) -> None:
    user.tokens.all().delete()
    for session in Session.objects.all():
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()


def _set_cookie(response: HttpResponse, name: str, value: str, path: str, max_age: int = 60) -> None:
    response.set_cookie(name, value, max_age, path=path, secure=settings.BEHIND_TLS, httponly=True, samesite="Lax")


def _require_admin(request: HttpRequest) -> None:
    if not get_request_user(request).is_superuser:
        raise PermissionDenied("Only an admin can manage accounts.")


def _build_password_form(user: User, data: Any = None) -> SetPasswordForm:
    form = (PasswordChangeForm if user.has_usable_password() else SetPasswordForm)(user, data)
    for field in form.fields.values():
        field.help_text = ""
        field.widget.attrs.pop("autofocus", None)
    return form


def _render_account_page(request: HttpRequest, **overrides: Any) -> HttpResponse:
    user = get_request_user(request)
    context = {
        "tokens": user.tokens.order_by("pk"),
        "members": User.objects.order_by("username") if user.is_superuser else None,
        "owner_name": OWNER,
        "filed_token": find_owner_token(),
        "token_form": TokenForm(),
        "password_form": _build_password_form(user),
        "member_form": MemberForm(),
    }
    for form in (value for value in overrides.values() if isinstance(value, BaseForm)):
        # An invalid form may be far down the page. Focus scrolls its first error into view.
        invalid_fields = [field for field in form if field.errors]
        if invalid_fields:
            invalid_fields[0].field.widget.attrs["autofocus"] = True
    return render(request, "accounts/account.html", context | overrides)
