"""A release's frames decode whole through every codec."""

import attrs
import pytest

from relayrl_core import Message
from tests.release import stored
from tests.release.frames import read_frame
from tests.release.internals import build_wire


def released_messages(release):
    frames = stored.load(release / "frames" / "none.npz")["frames"]
    return {kind: read_frame(each["frame"]) for kind, each in frames.items()}


@pytest.mark.parametrize("file", stored.each("frames/*.npz"))
def test_every_kind_of_frame_decodes_whole_and_is_written_as_the_release_reads_it(file, monkeypatch):
    monkeypatch.setenv(stored.KEY_VARIABLE, stored.KEY)
    recorded, messages = stored.load(file), released_messages(file.parents[1])
    wire = build_wire(recorded["codecs"])
    for kind, each in recorded["frames"].items():
        frame, message = each["frame"].tobytes(), messages[kind]
        written = wire.encode(Message(**message))
        # Quantised observations are rounded, so what the release made of them is stored too.
        expected = message | {"arrays": each.get("arrays", message["arrays"])}
        for decoded in map(wire.decode, (frame, written)):
            stored.assert_holds(attrs.asdict(decoded, recurse=False), expected, where=kind)
        # Encryption is salted, and a compressor may improve.
        repeats = not {"encrypt", "lz4", "zstd"} & {codec["name"] for codec in recorded["codecs"]}
        assert written == frame if repeats else written[: 5 + frame[4]] == frame[: 5 + frame[4]], kind
