"""All that these tests need of the core beyond its public names."""

from relayrl_core import Wire, check_config, read_document


def build_wire(codecs, context=None):
    """What turns a `Message` into a frame and back, for a list of `[[codecs]]` tables."""
    return Wire(check_config(read_document({"codecs": codecs})).choices["codecs"], context)
