"""Another policy for a fixed share of the decisions' keys."""

import hashlib

import attrs

from relayrl_core import Policy


@attrs.frozen
class KeyShare:
    policy: Policy
    share: float

    def covers(self, key: str) -> bool:
        """Every process gives the same answer for a key, and a larger share keeps the keys of a smaller one."""
        digest = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=6).digest()
        return int.from_bytes(digest) < self.share * 2**48
