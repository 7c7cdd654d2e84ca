"""The codecs `lz4` and `zstd`. Both state the inflated size first, so it is checked before it is allocated."""

import threading
from typing import Literal

import attrs

from relayrl_core import Bytes, InputError, Offer, hookimpl, setting, within


@attrs.frozen(kw_only=True)
class ZstdConfig:
    level: int = setting(3, "Higher is smaller and slower. The two sides may differ.", within(-7, 22))


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"the frame would inflate to {size:,} bytes, over the limit of {limit:,}. "
            "Raise transport.max_megabytes on both sides."
        )


class Lz4:
    """The inflated size (u32), then one LZ4 block."""

    stage: Literal["compress"] = "compress"

    def __init__(self) -> None:
        import lz4.block  # type: ignore[import-untyped]

        self._block = lz4.block

    def encode(self, data: Bytes) -> Bytes:
        packed: bytes = self._block.compress(data, store_size=True)
        return packed

    def decode(self, data: Bytes, limit: int) -> Bytes:
        _check_size(int.from_bytes(data[:4], "little"), limit)
        try:
            plain: bytes = self._block.decompress(data)
        except (self._block.LZ4BlockError, ValueError) as cause:
            raise InputError("the frame is damaged: lz4 cannot inflate it.") from cause
        return plain


class Zstd(threading.local):
    """One Zstandard frame. The library's contexts cannot be shared, so each thread gets its own."""

    stage: Literal["compress"] = "compress"

    def __init__(self, level: int) -> None:
        import zstandard

        self._compressor = zstandard.ZstdCompressor(level=level, write_content_size=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def encode(self, data: Bytes) -> Bytes:
        return self._compressor.compress(data)

    def decode(self, data: Bytes, limit: int) -> Bytes:
        import zstandard

        try:
            # The library ignores its own `max_output_size` when a frame states a size.
            size = zstandard.get_frame_parameters(data).content_size
            if size == zstandard.CONTENTSIZE_UNKNOWN:
                raise InputError("the frame is malformed: it does not state its inflated size.")
            _check_size(size, limit)
            return self._decompressor.decompress(data, allow_extra_data=False)
        except zstandard.ZstdError as cause:
            raise InputError("the frame is damaged: zstd cannot inflate it.") from cause


@hookimpl
def relayrl_codecs() -> list[Offer]:
    return [
        Offer("lz4", None, lambda *_: Lz4()),
        Offer("zstd", ZstdConfig, lambda config, _: Zstd(config.level)),
    ]
