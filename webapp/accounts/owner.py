"""The owner is the admin account of the user who runs the server. Its token is a file in the home directory."""

from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.signing import BadSignature, TimestampSigner

from webapp.accounts.models import Token
from webapp.core.environment import write_private_file

OWNER = "owner"
TOKEN_NAME = "token file"
LINK_MAX_AGE_SECONDS = 3600


def get_token_file() -> Path:
    return Path(settings.HOME, "token")


def find_owner_token() -> Token | None:
    return Token.find(_read_token_file())


def ensure_owner() -> tuple[User, str]:
    """Return the owner and the token's secret. Replace a token that was revoked or whose file was deleted."""
    user = User.objects.filter(username=OWNER).first() or User.objects.create_superuser(OWNER)
    if not find_owner_token():
        user.tokens.filter(name=TOKEN_NAME).delete()
        write_private_file(get_token_file(), Token.issue(user, TOKEN_NAME))
    return user, _read_token_file()


def create_link_key() -> str:
    """Return an expiring key that signs the owner in. It is printed to logs, so it must not be the token itself."""
    return _create_signer().sign(OWNER)


def is_valid_link_key(key: str) -> bool:
    try:
        return _create_signer().unsign(key, max_age=LINK_MAX_AGE_SECONDS) == OWNER
    except BadSignature:
        return False


def _create_signer() -> TimestampSigner:
    # The salt contains the token, so replacing the token invalidates all links.
    return TimestampSigner(salt=f"link {_read_token_file()}", sep=".")


def _read_token_file() -> str:
    return get_token_file().read_text().strip() if get_token_file().exists() else ""
