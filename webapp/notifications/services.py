"""The services that a target may use, and the Apprise URLs that each accepts. Does not import Django."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from detector.errors import InputError


class Service(NamedTuple):
    label: str
    schemes: tuple[str, ...]
    host: str  # the only domain that it contacts; empty if the URL chooses the host
    # Query parameters are limited, because others, such as `template`, make Apprise read a file or another URL.
    parameter_pattern: str = ""


SERVICES = {
    "slack": Service("Slack", ("slack",), "slack.com"),
    "discord": Service("Discord", ("discord",), "discord.com"),
    "telegram": Service("Telegram", ("tgram",), "telegram.org"),
    "email": Service("Email", ("mailto", "mailtos"), "", "from|to|cc|bcc|name|smtp|user|pass|mode"),
    "webhook": Service("Webhook", ("json", "jsons", "form", "forms"), "", r"method|[-+:][\w-]+"),
}
# The URLs that the services themselves issue, and their Apprise equivalents. The first match applies.
NATIVE_PREFIXES = {
    "https://hooks.slack.com/services/": "slack://",
    "https://discord.com/api/webhooks/": "discord://",
    "https://": "jsons://",
    "http://": "json://",
}


def normalize_url(url: str) -> str:
    """Return `url` as an Apprise URL."""
    for native_prefix, prefix in NATIVE_PREFIXES.items():
        if url.startswith(native_prefix):
            address, _, query = url.removeprefix(native_prefix).partition("?")
            # Apprise forwards a query parameter to the webhook only if its name starts with a hyphen.
            return prefix + address + ("?-" + query.replace("&", "&-") if query else "")
    return url


def identify_service(url: str) -> str:
    """Return the key in SERVICES of the Apprise `url`. An InputError's message never contains a part of `url`."""
    scheme, _, remainder = url.partition("://")
    key = next((key for key, service in SERVICES.items() if scheme in service.schemes), None)
    if key is None or not remainder or re.search(r"\s", url) or not url.isprintable():
        schemes = ", ".join(f"{scheme}://" for service in SERVICES.values() for scheme in service.schemes)
        raise InputError(f"Give one URL, without spaces, that starts with one of: https://, http://, {schemes}")
    service = SERVICES[key]
    if "?" in remainder:
        names = (unquote(pair.partition("=")[0]) for pair in re.split("[&;?]", remainder.partition("?")[2]))
        if not service.parameter_pattern or not all(re.fullmatch(service.parameter_pattern, name) for name in names):
            raise InputError(f"The URL has a query parameter that {service.label} targets do not accept.")
    return key
