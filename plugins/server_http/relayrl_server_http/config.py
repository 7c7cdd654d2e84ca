"""The HTTP server's keys of `[server]`."""

import re

import attrs

from relayrl_core import Secret, is_loopback, setting, within

SAME_TOKENS = "admin_token is the same as token, so every caller could pin a model. Give it another"


def host_name(authority: str) -> str | None:
    """The name or address in `host`, `host:port` or `[address]:port`, in lower case. None if it is malformed."""
    found = re.fullmatch(r"\[([0-9a-f:.]+)\](?::\d*)?|([\w.-]+?)\.?(?::\d*)?", authority.lower())
    return found and (found[1] or found[2])


@attrs.frozen(kw_only=True)
class HttpConfig:
    host: str = setting(
        "127.0.0.1", "The address to listen on. Beyond loopback it needs `token` or `insecure`."
    )
    port: int = setting(8000, "The port to listen on.", within(1, 65535))
    token: Secret | str | None = setting(None, "What clients must send as `Authorization: Bearer TOKEN`.")
    admin_token: Secret | str | None = setting(
        None, "What an operator must send in the same way, to pin a model. It must not be `token`."
    )
    insecure: bool = setting(False, "Let anyone who can reach the port act, teach and fetch the model.")
    allowed_hosts: tuple[str, ...] = setting(
        (), 'Further names that it answers to without a `token`, such as a proxy\'s. `"*"` is any name.'
    )
    allowed_origins: tuple[str, ...] = setting(
        (), 'The sites whose pages may call it, such as "https://game.example.com". `"*"` is any site.'
    )
    max_body_kilobytes: int = setting(1024, "The largest request body.", within(1, 1 << 20))
    max_actors: int = setting(10_000, "The most actors at a time.", within(1))
    idle_seconds: float = setting(600.0, "How long an unused actor is kept.", within(above=0))
    max_decisions: int = setting(10_000_000, "The most decisions within one reward window.", within(1))

    @property
    def is_public(self) -> bool:
        """Whether strangers may be callers: they need no token, or can read it in a page."""
        return bool(self.allowed_origins or (not self.token and (self.insecure or self.allowed_hosts)))

    def __attrs_post_init__(self) -> None:
        for key, token in (("token", self.token), ("admin_token", self.admin_token)):
            if isinstance(token, str) and not token.strip():
                raise ValueError(f"its {key} is empty")
        if self.admin_token is not None and self.admin_token == self.token:
            raise ValueError(SAME_TOKENS)
        for name in self.allowed_hosts:
            if name != "*" and (host_name(name) is None or "*" in name):
                raise ValueError(f'allowed_hosts has "{name}". Give a bare name, such as "shop.example.com"')
        for origin in self.allowed_origins:
            if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
                raise ValueError(
                    f'allowed_origins has "{origin}". Give it as a browser sends it, in lower case and without '
                    'a path, such as "https://game.example.com" or "http://localhost:8080"'
                )
        if "*" in self.allowed_origins and not (self.token or self.insecure):
            raise ValueError(
                'allowed_origins has "*", which lets any page call. Set a token, or insecure = true'
            )
        if not (is_loopback(self.host) or self.token or self.insecure):
            raise ValueError(
                f'the host "{self.host}" can be reached by other machines. Set token = {{ env = "NAME" }}, '
                "or insecure = true"
            )
