"""Codecs for the link. Each of `compression`, `encryption`, `integrity` and `quantization` is an entry point."""

__all__: list[str] = []
