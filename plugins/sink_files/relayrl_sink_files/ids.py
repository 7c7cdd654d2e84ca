"""Remembers which trajectories a folder holds, at 12 bytes each."""

import hashlib

import numpy as np

DIGEST_BYTES = 12


def digest_of(identity: str) -> bytes:
    return hashlib.blake2b(identity.encode(errors="surrogatepass"), digest_size=DIGEST_BYTES).digest()


class Digests:
    """A set: a sorted array, and the latest few beside it."""

    def __init__(self) -> None:
        self._sorted = np.empty(0, f"S{DIGEST_BYTES}")
        self._latest: set[bytes] = set()

    def __contains__(self, digest: bytes) -> bool:
        if digest in self._latest:
            return True
        index = int(self._sorted.searchsorted(digest))
        return self._sorted[index : index + 1].tobytes() == digest

    def add(self, joined: bytes) -> None:
        """Adds any number of digests, end to end."""
        # Merging only when the set has grown by a fraction keeps the cost for each id level.
        if len(self._latest) + len(joined) // DIGEST_BYTES < max(1024, len(self._sorted) // 16):
            self._latest.update(joined[i : i + DIGEST_BYTES] for i in range(0, len(joined), DIGEST_BYTES))
            return
        fresh = np.frombuffer(b"".join([joined, *self._latest]), self._sorted.dtype)
        self._sorted = np.concatenate([self._sorted, fresh])
        self._sorted.sort(kind="stable")
        self._latest.clear()
