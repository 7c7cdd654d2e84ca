"""Builds a plugin's part by its name, as a config does, and looks into an opened model."""

from relayrl_core import Choice, Context, check_config, read_document


def chosen(table, **keys):
    """The offer that `[table]` names with these keys. Its `build` takes a `Context`."""
    is_list = table in ("codecs", "monitors", "sinks")
    return check_config(read_document({table: [keys] if is_list else keys})).choice(table)


def built(kind, name):
    """A part with its default settings."""
    return Choice.default(kind, name, kind).build(Context())


def first_output(policy, columns):
    """What `Model.forward` gives, from a session that is already open."""
    return policy.runner.run([policy.runner.first_output], columns)[0]
