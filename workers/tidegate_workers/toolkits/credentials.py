"""Reads the secrets that an app gives a toolkit, and keeps them out of what comes back."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from urllib.parse import quote

from tidegate.errors import Fail

Secrets = Mapping[str, str | Callable[[], str]]
"""By the name of a header or a variable. A function is called at each use, so only workers need the secret."""

_SHORTEST = 6  # anything shorter would be found in text that has nothing to do with it


def reveal(secrets: Secrets) -> dict[str, str]:
    values = {}
    for name, secret in secrets.items():
        try:
            values[name] = secret() if callable(secret) else secret
        except Exception as error:
            raise Fail(f'the function that gives "{name}" raised {type(error).__name__}.') from None
        if not isinstance(values[name], str):
            raise Fail(f'the value of "{name}" is not text.')
    return values


def check_headers(headers: dict[str, str]) -> dict[str, str]:
    """An HTTP library's own complaint would quote the value."""
    for name, value in headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch("[ -~]*", value) or value != value.strip():
            raise Fail(f"the header {name!r} must be one line of ASCII, with no space at either end.")
    return headers


class Mask:
    """Stars out secrets that are echoed as they were sent, or escaped for JSON or a URL. Lengths do not change."""

    def __init__(self, values: Iterable[str]) -> None:
        plain = set(values)
        for scheme, _, token in [value.partition(" ") for value in plain]:
            plain.add(token)
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    plain.add(base64.b64decode(token).decode().partition(":")[2])
        forms = {
            form
            for value in plain
            if len(value) >= _SHORTEST
            for escaped in [json.dumps(value)[1:-1]]
            for form in (value, quote(value), quote(value, safe=""), escaped, escaped.replace("/", "\\/"))
        }
        self._forms = sorted(forms, key=len, reverse=True)
        self.longest = max((len(form.encode()) for form in forms), default=0)

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, "*" * len(form))
        return text

    def data(self, data: bytes) -> bytes:
        for form in map(str.encode, self._forms):
            data = data.replace(form, b"*" * len(form))
        return data
