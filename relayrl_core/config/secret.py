"""A field type for keys, tokens and passwords."""

import os
from pathlib import Path

import attrs

from relayrl_core.data.files import read_text
from relayrl_core.errors import ConfigError


@attrs.frozen(kw_only=True)
class Secret:
    """Where a secret is, never the secret itself. In TOML: `{ file = "path" }` or `{ env = "NAME" }`."""

    file: Path | None = None
    env: str | None = None

    def __attrs_post_init__(self) -> None:
        if (self.file is None) == (self.env is None):
            raise ValueError("give either file or env")

    def __str__(self) -> str:
        return f"the file {self.file}" if self.file else f"the environment variable {self.env}"

    def read(self) -> str:
        """The secret, without white space around it."""
        text = read_text(self.file, ConfigError) if self.file else os.environ.get(self.env or "", "")
        if not text.strip():
            raise ConfigError(f"There is no secret in {self}. Put it there.")
        return text.strip()
