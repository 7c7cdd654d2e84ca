"""What the files in a folder of trajectories are called."""

import re

from relayrl_sink_files.encoding import actor_uuid
from relayrl_sink_files.ids import DIGEST_BYTES

JOURNAL = "pending.journal"
LOCK = ".relayrl.lock"
SINGLE = re.compile(r".+_traj_[0-9]+_actions(?:_([0-9]+))?\.(?:csv|arrow)")
DRAFTS = re.compile(r"unfinished_[0-9]+_[0-9a-f]+(\.csv|\.arrow)\.journal")
PACKED = re.compile(r"trajectories_([0-9]+)\.arrow")


def single_name(actor_id: str, rows: int, digest: bytes, suffix: str) -> str:
    """The Rust crates' file name. It ends in the id's digest, so it is the same in every process."""
    return f"{actor_uuid(actor_id)}_traj_{rows}_actions_{int.from_bytes(digest)}{suffix}"


def number_in(name: str) -> int:
    """The number that ends a Rust name, or 0."""
    return int(match[1] or 0) if (match := SINGLE.fullmatch(name)) else 0


def digest_in(name: str) -> bytes:
    number = number_in(name)
    return number.to_bytes(DIGEST_BYTES) if 0 < number < 256**DIGEST_BYTES else b""


def drafts_name(writer: str, suffix: str) -> str:
    return f"unfinished_{writer}{suffix}.journal"


def packed_name(stamp: int) -> str:
    return f"trajectories_{stamp}.arrow"
