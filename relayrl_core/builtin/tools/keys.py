"""The command that makes keys."""

import argparse
import os
import secrets
from pathlib import Path

from relayrl_core import Answer, Choice, Context, InputError


def run(arguments: argparse.Namespace) -> Answer:
    files: dict[Path, str] = {}
    for name in arguments.names:
        if name.is_dir():
            raise InputError(f"{name} is a folder. Give a name in it, such as {name / 'server'}.")
        if arguments.kind == "pair":
            files[Path(f"{name}.pub")], files[Path(f"{name}.key")] = _pair(arguments.transport)
        else:
            files[Path(f"{name}.key")] = secrets.token_hex(32)
    for path in files:
        if os.path.lexists(path):
            raise InputError(
                f"{path} exists, and keys are never overwritten. Remove it or choose another name."
            )
    _write_all(files)
    secret, public = ([str(path) for path in files if path.suffix == end] for end in (".key", ".pub"))
    lines = [f"Wrote {path}. Keep it secret." for path in secret] + [f"Wrote {path}." for path in public]
    return Answer({"secret": secret, "public": public}, "\n".join(lines))


def _pair(name: str) -> tuple[str, str]:
    """A transport that uses key pairs has `make_key_pair()`, which gives a public key and its secret key."""
    choice = Choice.default("transport", name, "--transport")
    make = getattr(choice.build(Context()), "make_key_pair", None)
    if make is None:
        raise InputError(f'--transport is "{name}", which uses no key pairs. Choose another, such as "zmq".')
    public, secret = make()
    return public, secret


def _write_all(files: dict[Path, str]) -> None:
    """Half a pair is of no use, so a failure leaves none of the files."""
    made = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            mode = 0o600 if path.suffix == ".key" else 0o644
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
                made.append(path)
                file.write(f"{text}\n")
    except OSError as cause:
        for each in made:
            each.unlink()
        raise InputError(f"{path} cannot be written ({cause.strerror}). Choose another place.") from cause
