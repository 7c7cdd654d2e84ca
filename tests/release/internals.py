"""All that these tests need of the core beyond its public names."""

from relayrl_core.config.checking import check_config
from relayrl_core.config.document import Document
from relayrl_core.link.wire import Wire


def build_wire(codecs, context=None):
    """What turns a `Message` into a frame and back, for a list of `[[codecs]]` tables."""
    return Wire(check_config(Document({"codecs": codecs})).codecs, context)
