"""Follows a page of the manual as a reader does, and holds each example to the output that the page shows.

| A fenced block | Is |
| --- | --- |
| after "Save ... as `NAME`" in the paragraph before it | saved as that file |
| marked `output` | all that the block before it must print on standard output |
| of `python` | run. Without an output, it may only define things |
| of `sh` | run if an output follows it. A line that ends with `&` runs until the block ends |

In an output, `<400 to 500>` stands for a number in that range, and `...` for any text within the line.
Python and `relayrl` run in this process, since starting a new one takes longer than most examples do.
"""

import ast
import contextlib
import io
import itertools
import logging
import os
import re
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import attrs

from tests.links import started
from tests.processes import free_port

_FENCED = re.compile(r"(?ms)^```(?P<language>\w*)\n(?P<code>.*?)^```")
_FILE_NAME = re.compile(r"Save\s[^`.]*\sas\s`([\w.]+)`")
_PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=port = ))\d+")
_NUMBER = r"-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"<({_NUMBER}) to ({_NUMBER})>")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef)


@attrs.frozen
class Block:
    language: str
    code: str
    file: str | None
    output: str | None

    @property
    def runs(self):
        return self.output is not None or (self.language == "python" and self.file is None)


def read_blocks(text):
    blocks, last_end = [], 0
    for found in _FENCED.finditer(text):
        prose, last_end = text[last_end : found.start()], found.end()
        if found["language"] == "output":
            blocks[-1] = attrs.evolve(blocks[-1], output=found["code"])
            continue
        named = _FILE_NAME.search(prose.rstrip().rpartition("\n\n")[2])
        blocks.append(Block(found["language"], found["code"], named and named[1], output=None))
    return blocks


def follow(page, folder):
    """Saves the page's files in `folder`, and runs its examples there in order."""
    port = str(free_port())
    with contextlib.chdir(folder), _importing_from(folder):
        for block in read_blocks(_PORT.sub(port, page.read_text())):
            if block.file:
                Path(block.file).write_text(block.code)
            if block.runs:
                assert block.output or _only_defines(block.code), (
                    f"{page.name} needs an output for:\n{block.code}"
                )
                printed, shown = _run(block), block.output or ""
                assert matches(shown, printed), f"{page.name} shows:\n{shown}\nbut it printed:\n{printed}"


def matches(shown, printed):
    lines = itertools.zip_longest(shown.splitlines(), printed.splitlines())
    return all(None not in pair and _line_matches(*pair) for pair in lines)


def _line_matches(shown, printed):
    # Splitting keeps each range's two bounds, so every third part is plain text.
    texts = [re.escape(text).replace(re.escape("..."), ".*?") for text in _RANGE.split(shown)[::3]]
    found = re.fullmatch(f"({_NUMBER})".join(texts), printed)
    return found is not None and all(
        _number(low) <= _number(value) <= _number(high)
        for value, (low, high) in zip(found.groups(), _RANGE.findall(shown), strict=True)
    )


def _number(text):
    return float(text.replace(",", ""))


def _only_defines(code):
    module = ast.parse(code)
    statements = module.body[1:] if ast.get_docstring(module) else module.body
    return all(isinstance(statement, _DEFINITIONS) for statement in statements)


def _run(block):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.ExitStack() as background:
        if block.language == "python":
            _run_python(block.code)
        else:
            for line in block.code.replace("\\\n", " ").splitlines():
                _run_command(shlex.split(line, comments=True), background)
    return printed.getvalue()


def _run_python(code):
    exec(code, {"__name__": "__main__"})


def _run_relayrl(arguments):
    main = metadata.entry_points(group="console_scripts")["relayrl"].load()
    logger = logging.getLogger("relayrl")
    level = logger.level
    try:
        return main(arguments)
    finally:
        logger.setLevel(level)  # The command sets it, which would change what later tests log.


def _run_command(words, background):
    match words:
        case ["relayrl", *arguments, "&"]:
            background.enter_context(started(*arguments, log=Path("background.log")))
        case ["relayrl", *arguments]:
            assert _run_relayrl(arguments) == 0, shlex.join(words)
        case ["python", file]:
            _run_python(Path(file).read_text())
        case _:
            direct = os.environ | {"no_proxy": "*"}  # curl would send a loopback request to a proxy too.
            print(subprocess.check_output(words, text=True, env=direct), end="")


@contextlib.contextmanager
def _importing_from(folder):
    """Lets an example import the page's saved files, and forgets those modules afterwards."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for file in folder.glob("*.py"):
            sys.modules.pop(file.stem, None)
