"""Finds the installed plugins and what they offer."""

import difflib
import functools
import logging
from collections.abc import Callable, Iterable
from importlib import metadata

import attrs
import pluggy

from relayrl_core.errors import ConfigError
from relayrl_core.plugins import hookspecs
from relayrl_core.plugins.catalogue import gives_way, install_command, is_own_package
from relayrl_core.plugins.offer import Offer

KINDS = tuple(name.removeprefix("relayrl_")[:-1] for name in vars(hookspecs) if name.startswith("relayrl_"))
_log = logging.getLogger("relayrl")


@attrs.frozen
class Entry:
    kind: str
    offer: Offer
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
        # pluggy's own loader stops at the first plugin that raises, so each is loaded apart.
        for point in sorted(metadata.entry_points(group="relayrl"), key=lambda point: point.name):
            distribution = point.dist.name if point.dist else point.module
            if not wanted(_normal(distribution)):
                continue
            try:
                found = [Entry(kind, offer, distribution) for kind, offer in _offers(point.load())]
            except (Exception, SystemExit) as cause:
                self.failures.append(Failure(point.name, distribution, f"{type(cause).__name__}: {cause}"))
                _log.warning("The plugin %s of %s failed to load: %s", *attrs.astuple(self.failures[-1]))
            else:
                self.entries += [entry for entry in found if entry not in self.entries]
        for entry in filter(self._overruled, self.entries):
            _log.warning(
                'The %s "%s" is another distribution\'s. For RelayRL\'s own, write "%s:%s".',
                *(entry.kind, entry.offer.name, entry.distribution, entry.offer.name),
            )

    def offers(self, kind: str) -> list[Offer]:
        return [entry.offer for entry in self.in_force(kind)]

    def in_force(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == kind and not self._overruled(entry)]

    def _overruled(self, entry: Entry) -> bool:
        """Whether it is a newer offer of ours, and another distribution has its name."""
        key = (entry.kind, entry.offer.name)
        return gives_way(_normal(entry.distribution), *key) and any(
            (other.kind, other.offer.name) == key and not is_own_package(_normal(other.distribution))
            for other in self.entries
        )

    def choose(self, kind: str, name: str, key: str = "") -> Offer:
        """The offer called `name` or `distribution:name`. An error starts with the `key` that gave it."""
        distribution, _, plain = name.rpartition(":")
        matches = [
            entry
            for entry in (self.entries if distribution else self.in_force(kind))
            if (entry.kind, entry.offer.name) == (kind, plain)
            and (not distribution or _normal(distribution) == _normal(entry.distribution))
        ]
        if len(matches) == 1:
            return matches[0].offer
        given = f'{key} is "{name}"'.lstrip()
        if matches:
            options = " or ".join(f'"{entry.distribution}:{plain}"' for entry in matches)
            raise ConfigError(f"{given}, which several plugins offer. Write {options}.")
        installed = sorted({offer.name for offer in self.offers(kind)})
        if not distribution and (command := install_command(kind, plain)):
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


def _offers(plugin: object) -> list[tuple[str, Offer]]:
    manager = pluggy.PluginManager("relayrl")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    found = [
        (kind, offer)
        for kind in KINDS
        for offers in getattr(manager.hook, f"relayrl_{kind}s")()
        for offer in offers
    ]
    for kind, offer in found:
        if not isinstance(offer, Offer) or not attrs.has(offer.config):
            raise TypeError(
                f"relayrl_{kind}s must return a list of Offer, each with an attrs class as config"
            )
    return found


@functools.cache
def registry() -> Registry:
    return Registry()
