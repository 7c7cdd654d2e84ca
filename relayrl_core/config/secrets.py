"""Finds the secrets that were typed into a config, and keeps them out of what is shown or shipped."""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

HIDDEN = "<hidden>"
_SHORTEST = 4  # Replacing a shorter secret wherever it occurs would garble every message.

# These match a name in lower case, with "_" between its words.
_PASSWORD = re.compile(
    r"passw(or)?d|passphrase|passcode|(^|_)(pwd|pw)$|(api|access|licen[cs]e)_?(key|token)$"
)
_CREDENTIAL = re.compile(
    r"secret|credential|authori[sz]ation|cookie|webhook|headers$|token$|(private|auth|app|master)key"
    r"|(^|_)(key|auth|pass|pin|jwt|bearer|creds|sig|signature|(api|access)_(keys|tokens))(_\d+)?$"
)
_HARMLESS = re.compile(
    r"_(file|path|dir|env|name|type)$|public|(obs|observation|state|image|pixels?|goal|action|reward|info|mask)_key$"
)

# The password in an address may itself hold "/" or "@".
_LOGIN = re.compile(
    r"(?<=://)(?:[^\s/@:]*:(?!\d+/)[^\s\"']*|[^\s/\"']+)(?=@)|(?<![^\s\"'=])[\w.-]+:[^\s/\"']+(?=@\w)"
)
_SCHEME = re.compile(r"(?:(?<=Bearer )|(?<=Authorization: Basic ))[\w.~+/=-]+")
_PAIR = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?:=|(?<=\w)": ?(?="))(?=(?P<value>"[^"]*"|'[^']*'|[^\s&;"']+))"""
    r"""|(?<!\S)(?P<flag>--[\w-]++) (?=(?P<argument>[^\s-]\S*))"""
)

_known: set[str] = set()
"""The secrets that this process has met. Other libraries' errors may repeat them under any name."""


def _is_secret(name: str, is_number: bool = False) -> bool:
    """A number is a secret only under a name that leaves no doubt: `pad_token = 0` is a setting."""
    words = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower().strip("_")
    if _HARMLESS.search(words):
        return False
    return bool(_PASSWORD.search(words) or (not is_number and _CREDENTIAL.search(words)))


def is_reference(value: Any) -> bool:
    """Whether the value is `{ env = "NAME" }` or `{ file = "path" }`."""
    return (
        isinstance(value, Mapping)
        and list(value) in (["env"], ["file"])
        and all(isinstance(place, str) or hasattr(place, "__fspath__") for place in value.values())
    )


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every value that is neither a table nor an array, with its key as `--set` takes it."""
    if isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value


def _hide_within(text: str, found: set[str]) -> str:
    """Hides logins in addresses, and settings such as `?token=...`, `Password=...;` and `--api-key ...`."""
    spans = [match.span() for pattern in (_LOGIN, _SCHEME) for match in pattern.finditer(text)]
    for match in _PAIR.finditer(text):
        name, group = (match["name"], "value") if match["name"] else (match["flag"], "argument")
        value = match[group].strip("\"'")
        # Our own messages say "KEY=VALUE".
        is_setting = value and not re.match(r"VALUE\b|\{", value)
        if is_setting and _is_secret(name, bool(re.fullmatch(r"[\d.e+-]+", value))):
            start = text.index(value, match.start(group))
            spans.append((start, start + len(value)))
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], HIDDEN]
            secret = text[start:end].split(":", 1)[-1]
            found |= {secret, unquote(secret)}
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _hide(value: Any, found: set[str], name: str = "", inherited: bool = False) -> Any:
    secret = inherited or _is_secret(name)
    if name and is_reference(value):
        return value
    if isinstance(value, Mapping):
        return {key: _hide(item, found, str(key), secret) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # In a command line, a flag names the word after it.
        flags = [word if isinstance(word, str) and re.fullmatch(r"--[\w-]+", word) else "" for word in value]
        return [_hide(item, found, flag, secret) for item, flag in zip(value, ["", *flags], strict=False)]
    if (isinstance(value, str) and value and secret) or (type(value) is int and _is_secret(name, True)):
        found.add(str(value))
        _hide_within(str(value), found)
        return HIDDEN
    return _hide_within(value, found) if isinstance(value, str) else value


def hide_secrets(value: Any) -> Any:
    """A copy of a config's tables, or of a message, with "<hidden>" in the place of each secret.

    In tables, a secret is known by its key's name or by its place in an address, and references stay.
    A message also loses each secret of the configs that this process has read.
    """
    if isinstance(value, str):
        for secret in sorted(_known.copy(), key=len, reverse=True):
            if secret in value:
                value = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, value)
    return _hide(value, set())


def note_secret(secret: str) -> None:
    if len(secret) >= _SHORTEST and secret not in HIDDEN:
        _known.update((secret, repr(secret)[1:-1]))


def note_secrets(tables: Mapping[str, Any]) -> None:
    _hide(tables, found := set[str]())
    for secret in found:
        note_secret(secret)


def hide_in_error(error: BaseException | None) -> None:
    """Hides the secrets in the messages of an error and its causes, since a traceback would show them."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if any(isinstance(part, str) and hide_secrets(part) != part for part in error.args):
            error.args = tuple(hide_secrets(part) if isinstance(part, str) else part for part in error.args)
        error = error.__cause__ or error.__context__


def _hide_in_record(record: logging.LogRecord) -> bool:
    if (hidden := hide_secrets(message := record.getMessage())) != message:
        record.msg, record.args = hidden, ()
    return True


logging.getLogger("relayrl").addFilter(_hide_in_record)
