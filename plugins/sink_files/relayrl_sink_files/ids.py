"""Remembers which trajectories a folder holds, at 12 bytes each."""

import hashlib

import numpy as np

DIGEST_BYTES = 12


def digest_of(identity: str) -> bytes:
    return hashlib.blake2b(identity.encode(errors="surrogatepass"), digest_size=DIGEST_BYTES).digest()


def split_digests(joined: bytes) -> list[bytes]:
    return [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]


class Digests:
    """A compact set of digests. Most are in a sorted array; the latest wait in a plain set to be merged."""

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
        # Merging only when the set has grown by a fraction keeps the mean cost of an id constant.
        if len(self._latest) + len(joined) // DIGEST_BYTES < max(1024, len(self._sorted) // 16):
            self._latest.update(split_digests(joined))
            return
        fresh = np.frombuffer(b"".join([joined, *self._latest]), self._sorted.dtype)
        self._sorted = np.concatenate([self._sorted, fresh])
        self._sorted.sort(kind="stable")
        self._latest.clear()
