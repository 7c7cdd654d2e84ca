"""Cuts a traceback down to the lines that are the user's own."""

import gc
import inspect
import linecache
import re
import site
import sysconfig
import traceback
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from relayrl_core.errors import RelayError

_MOST_PLACES, _MOST_FAILURES = 3, 3
# Frames that only pass a call on to the environment.
_PASSING = ("relayrl_", "gymnasium.core", "gymnasium.wrappers", "gymnasium.utils", "pettingzoo.utils")
# The modules that call an environment's own code.
_CALLERS = ("relayrl_core.builtin.gymnasium", "relayrl_core.config.imports", "relayrl_env_")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_standard_library(file: str) -> bool:
    return file.startswith(("<frozen", "<attrs", sysconfig.get_path("stdlib"))) and "-packages" not in file


def _is_installed(file: str) -> bool:
    return file.startswith((*site.getsitepackages(), site.getusersitepackages()))


def _place(file: str, line: int, name: str = "") -> str:
    code = linecache.getline(file, line).strip()
    return f"  {file}:{line}" + (f", in {name}" if name else "") + (f": {code:.160}" if code else "")


def definition(thing: Any) -> list[str]:
    """The file and line that define a function or a class, as a list of one. Empty if they cannot be found."""
    try:
        thing = inspect.unwrap(thing)
        return [_place(inspect.getfile(thing), inspect.getsourcelines(thing)[1])]
    except (OSError, TypeError):
        return []


def _frameless_places(error: BaseException) -> list[str]:
    """The file and line of a mistake in code that never ran, and so has no frame in the traceback."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return [_place(error.filename, error.lineno)]
    if isinstance(error, TypeError) and (call := re.match(r"(\S+)\(\) (got|missing|takes) ", str(error))):
        # For a call with the wrong arguments Python gives only the function's name, so search for that name.
        named = (f for f in gc.get_objects() if type(f) is FunctionType and f.__qualname__ == call[1])
        places = {place for function in named for place in definition(function)}
        return list(places) if len(places) == 1 else []
    return []


def _places(error: BaseException) -> list[str]:
    """The innermost lines of the user's files, or else of the installed package that failed."""
    frames = list(traceback.walk_tb(error.__traceback__))
    # The frames above RelayRL's first one are the calling program's, and are not at fault.
    first = next((n for n, (frame, _) in enumerate(frames) if _module(frame).startswith("relayrl_")), 0)
    others = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in frames[first:]
        if not (_module(frame).startswith(_PASSING) or _is_standard_library(frame.f_code.co_filename))
    ]
    own = [_place(*each) for each in others if not _is_installed(each[0])]
    places = list(dict.fromkeys(own))[-_MOST_PLACES:] + _frameless_places(error)
    if not places and isinstance(error, AttributeError) and hasattr(error.obj, "reset"):
        places = definition(type(error.obj))
    if places or not _in_environment(error):
        return places
    last, line = frames[-1]
    return [_place(*(others[-1] if others else (last.f_code.co_filename, line, last.f_code.co_name)))]


def _in_environment(error: BaseException) -> bool:
    """Whether RelayRL's innermost frame in the traceback is one that calls an environment."""
    ours = (_module(frame) for frame, _ in traceback.walk_tb(error.__traceback__))
    return ["", *(name for name in ours if name.startswith("relayrl_"))][-1].startswith(_CALLERS)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def name_failure(error: BaseException) -> str:
    """Such as "KeyError: 'x'", or only "AssertionError" when it has no message."""
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def with_places(error: BaseException, text: str) -> str:
    """`text`, followed by the lines at which the error and its causes arose. A line is given only once."""
    causes = list(_causes(error))
    if isinstance(error, RelayError):
        # RelayRL's own message needs no lines, unless it was caused by an exception in someone else's code.
        causes = [cause for cause in causes if not isinstance(cause, RelayError) and _is_external(cause)]
    places = dict.fromkeys(place for cause in causes for place in _places(cause) if place not in text)
    return "\n".join([text, *places])


def _is_external(error: BaseException) -> bool:
    frames = list(traceback.walk_tb(error.__traceback__))
    named = _frameless_places(error) or (isinstance(error, AttributeError) and hasattr(error.obj, "reset"))
    return bool(named) or any(
        not (_module(frame).startswith("relayrl_") or _is_standard_library(frame.f_code.co_filename))
        for frame, _ in frames
    )


def _brief(error: BaseException) -> str | None:
    if isinstance(error, RelayError):
        return with_places(error, str(error))
    if _in_environment(error):
        return with_places(error, f"The environment raised {name_failure(error)}")
    if isinstance(error, Exception) and _places(error):
        return with_places(error, name_failure(error))
    return str(error) if isinstance(error, OSError) else None


def explain(error: BaseException, besides: type | tuple[()] = ()) -> str | None:
    """A few lines for the user. None for a fault in RelayRL itself, which needs its whole traceback.

    Earlier failures, which were being handled when `error` came, are listed first, except those of type `besides`.
    """
    if (text := _brief(error)) is None:
        return None
    texts = ["\n".join([text, *getattr(error, "__notes__", ())])]
    # An environment that has failed may fail again as it is closed, and the first failure matters more.
    *_, root = _causes(error)
    while len(texts) < _MOST_FAILURES and not root.__suppress_context__ and (earlier := root.__context__):
        if (isinstance(earlier, RelayError) or _in_environment(earlier)) and not isinstance(earlier, besides):
            texts.insert(0, "\n".join([_brief(earlier) or "", *getattr(earlier, "__notes__", ())]))
        *_, root = _causes(earlier)
    return "\nThen: ".join(dict.fromkeys(texts))
