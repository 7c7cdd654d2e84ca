"""The codec `checksum`. It finds accidents; only `encrypt` stops a change made on purpose."""

from typing import Literal

from relayrl_core import Bytes, InputError, Offer, hookimpl

_DIGEST_BYTES = 32


class Checksum:
    """The data, then its BLAKE3 digest."""

    stage: Literal["check"] = "check"

    def __init__(self) -> None:
        from blake3 import blake3

        self._hash = blake3

    def encode(self, data: Bytes) -> Bytes:
        return b"".join((data, self._hash(data).digest()))

    def decode(self, data: Bytes, limit: int) -> Bytes:
        view = memoryview(data)
        body = view[:-_DIGEST_BYTES]
        if self._hash(body).digest() != view[-_DIGEST_BYTES:]:
            raise InputError("the frame is damaged: its checksum is wrong.")
        return body


@hookimpl
def relayrl_codecs() -> list[Offer]:
    return [Offer("checksum", None, lambda *_: Checksum())]
