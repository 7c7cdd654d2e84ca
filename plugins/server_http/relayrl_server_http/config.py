"""The HTTP server's keys of `[server]`."""

import attrs

from relayrl_core import Secret, is_loopback, setting, within


@attrs.frozen(kw_only=True)
class HttpConfig:
    host: str = setting(
        "127.0.0.1", "The address to listen on. Beyond loopback it needs `token` or `insecure`."
    )
    port: int = setting(8000, "The port to listen on.", within(1, 65535))
    token: Secret | str | None = setting(None, "What clients must send as `Authorization: Bearer TOKEN`.")
    insecure: bool = setting(False, "Let anyone who can reach the port act, teach and fetch the model.")
    max_body_kilobytes: int = setting(1024, "The largest request body.", within(1, 1 << 20))
    max_actors: int = setting(10_000, "The most actors at a time.", within(1))
    idle_seconds: float = setting(600.0, "How long an unused actor is kept.", within(above=0))
    max_decisions: int = setting(10_000_000, "The most decisions within one reward window.", within(1))

    def __attrs_post_init__(self) -> None:
        if isinstance(self.token, str) and not self.token.strip():
            raise ValueError("its token is empty")
        if not (is_loopback(self.host) or self.token or self.insecure):
            raise ValueError(
                f'the host "{self.host}" can be reached by other machines. Set token = {{ env = "NAME" }}, '
                "or insecure = true"
            )
