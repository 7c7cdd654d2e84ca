"""Finds the installed plugins and what they offer."""

import difflib
import functools
import logging
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import Any

import attrs
import pluggy

from relayrl_core.errors import ConfigError
from relayrl_core.plugins import catalogue, hookspecs
from relayrl_core.plugins.command import Subcommand
from relayrl_core.plugins.offer import Offer, Table

KINDS = (
    *("algorithm", "backend", "codec", "command", "environment", "format"),
    *("launcher", "monitor", "server", "sink", "transport"),
)
_log = logging.getLogger("relayrl")


@attrs.frozen
class Entry:
    kind: str
    offer: Any
    """An `Offer`, or for a command perhaps a `Subcommand`."""
    distribution: str


@attrs.frozen
class Failure:
    plugin: str
    distribution: str
    error: str


def suggest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1)), None)


class Registry:
    """Loads the plugins of the distributions that are `wanted`."""

    def __init__(self, wanted: Callable[[str], bool] = bool) -> None:
        self.entries: list[Entry] = []
        self.failures: list[Failure] = []
        self.tables: list[Table] = []
        self._manager = _new_manager()
        self.hook = self._manager.hook
        # pluggy's own loader stops at the first plugin that raises, so each is loaded apart.
        for point in sorted(metadata.entry_points(group="relayrl"), key=lambda point: point.name):
            distribution = point.dist.name if point.dist else point.module
            try:
                if wanted(_normal(distribution)):
                    self._add(point.load(), distribution)
            except (Exception, SystemExit) as cause:
                self.failures.append(Failure(point.name, distribution, f"{type(cause).__name__}: {cause}"))
                _log.warning("The plugin %s of %s failed to load: %s", *attrs.astuple(self.failures[-1]))

    def _add(self, plugin: object, distribution: str) -> None:
        if self._manager.is_registered(plugin):
            return
        # The plugin is first tried in a manager of its own, so that a faulty one adds nothing to the registry.
        alone = _new_manager()
        alone.register(plugin)
        alone.check_pending()
        entries = [
            Entry(kind, offer, distribution)
            for kind in KINDS
            for offers in getattr(alone.hook, f"relayrl_{kind}s")()
            for offer in offers
        ]
        for entry in entries:
            is_offer = isinstance(entry.offer, Offer) and attrs.has(entry.offer.config)
            if not (is_offer or (entry.kind == "command" and isinstance(entry.offer, Subcommand))):
                raise TypeError(
                    f"relayrl_{entry.kind}s must return a list of Offer, each with an attrs class as config"
                )
        tables = [table for own in alone.hook.relayrl_tables() for table in own]
        if not all(isinstance(table, Table) for table in tables):
            raise TypeError("relayrl_tables must return a list of Table")
        self.tables += tables
        self.entries += [entry for entry in entries if entry not in self.entries]
        self._manager.register(plugin)

    def pass_through(self, hook: pluggy.HookCaller, name: str, **arguments: Any) -> Any:
        """Calls each implementation of `hook` in turn. Each one's result is the next one's argument `name`."""
        for each in hook.get_hookimpls():
            arguments[name] = each.function(*(arguments[wanted] for wanted in each.argnames))
        return arguments[name]

    install_command = staticmethod(catalogue.install_command)
    is_own_package = staticmethod(catalogue.is_own_package)

    def offers(self, kind: str) -> list[Offer]:
        return [each.offer for each in self.entries if each.kind == kind and isinstance(each.offer, Offer)]

    def choose(self, kind: str, name: str, key: str = "") -> Offer:
        """The offer called `name` or `distribution:name`. `key` is where the name was given, for errors."""
        distribution, _, plain = name.rpartition(":")
        matches = [
            entry
            for entry in self.entries
            if (entry.kind, entry.offer.name) == (kind, plain)
            and (not distribution or _normal(distribution) == _normal(entry.distribution))
        ]
        if len(matches) == 1:
            offer: Offer = matches[0].offer
            return offer
        given = f'{key} is "{name}"'.lstrip()
        if matches:
            options = " or ".join(f'"{entry.distribution}:{plain}"' for entry in matches)
            raise ConfigError(f"{given}, which several plugins offer. Write {options}.")
        installed = sorted({offer.name for offer in self.offers(kind)})
        if not distribution and (command := self.install_command(kind, plain)):
            remedy = f"Install it with: {command}"
        elif near := suggest(plain, installed):
            remedy = f'Did you mean "{near}"?'
        else:
            remedy = "Install its plugin or change the name."
        failed = "".join(f" The plugin {f.plugin} failed to load: {f.error}" for f in self.failures)
        raise ConfigError(
            f"{given}, which no installed plugin offers (installed: {', '.join(installed) or 'none'}). "
            f"{remedy}{failed}"
        )


def _normal(distribution: str) -> str:
    return distribution.lower().replace("_", "-").replace(".", "-")


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("relayrl")
    manager.add_hookspecs(hookspecs)
    return manager


@functools.cache
def registry() -> Registry:
    """The installed plugins."""
    return Registry()
