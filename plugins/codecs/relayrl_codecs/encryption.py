"""The codec `encrypt`: ChaCha20-Poly1305 (RFC 8439) under a key that all sides share.

A frame is a random salt, the ciphertext and its tag. The shared key encrypts nothing itself: each frame
has a key of its own, the salt's keyed BLAKE2b hash. So there is no counter that a restart, a fork or a
second sender could repeat, and a receiver keeps no state. Refusing replays is the link's job.
"""

import hashlib
import os
import re
from typing import TYPE_CHECKING, Literal

import attrs

from relayrl_core import Bytes, ConfigError, Context, InputError, Offer, Secret, hookimpl, setting

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

_SALT_BYTES = 24  # Among 2**64 frames, two share a salt with a chance of 2**-65.
_NONCE = bytes(12)  # Each key is used once.


@attrs.frozen(kw_only=True)
class EncryptConfig:
    key: Secret = setting(help="Where the shared key is: 64 hexadecimal digits, from `relayrl keys`.")


class Encrypt:
    stage: Literal["encrypt"] = "encrypt"

    def __init__(self, key: bytes) -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

        self._aead, self._invalid = ChaCha20Poly1305, InvalidTag
        self._keyed = hashlib.blake2b(key=key, digest_size=32, person=b"relayrl frame 1")

    def _cipher(self, salt: Bytes) -> "ChaCha20Poly1305":
        derivation = self._keyed.copy()
        derivation.update(salt)
        return self._aead(derivation.digest())

    def encode(self, data: Bytes) -> Bytes:
        salt = os.urandom(_SALT_BYTES)
        return salt + self._cipher(salt).encrypt(_NONCE, data, None)

    def decode(self, data: Bytes, limit: int) -> Bytes:
        view = memoryview(data)
        try:
            return self._cipher(view[:_SALT_BYTES]).decrypt(_NONCE, view[_SALT_BYTES:], None)
        except self._invalid:
            raise InputError(
                "the frame cannot be decrypted: the keys differ, or it was changed on the way. "
                'Give the codec "encrypt" the same key on both sides.'
            ) from None


def build(config: EncryptConfig, context: Context) -> Encrypt:
    if not re.fullmatch(r"[0-9A-Fa-f]{64}", text := config.key.read()):
        raise ConfigError(
            f'The key of the codec "encrypt", in {config.key}, is not 64 hexadecimal digits. '
            "Make one with `relayrl keys`."
        )
    return Encrypt(bytes.fromhex(text))


@hookimpl
def relayrl_codecs() -> list[Offer]:
    return [Offer("encrypt", EncryptConfig, build)]
