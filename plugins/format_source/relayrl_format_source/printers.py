"""Writes a program in each language, by filling in that language's template.

In a template, `@name@` is a blank to fill in. The lines from `//if WORDS` to `//end` are kept only if one of the
words is a kernel that the program calls, or is `mask` or `carry` and the policy has one.
"""

import abc
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from relayrl_core import Floats, InputError, Model
from relayrl_format_source.comment import describe
from relayrl_format_source.examples import make_examples
from relayrl_format_source.lowering import lower_for_acting
from relayrl_format_source.program import Address, Program

_NUMBERS_A_LINE = 7
_MOST_ON_THE_STACK = 64 << 10
_REFUSALS = {
    "not_finite": "The input or the carry holds a NaN or an infinity.",
    "outside_space": "A discrete part of the input is outside its space.",
    "nothing_allowed": "The mask allows nothing. Allow at least one option of every choice.",
    "overflow": "The policy gave a NaN or an infinity. Check the scale of the input.",
}


def print_source(model: Model, target: Path) -> tuple[str, str]:
    """The file's text, and a line that tells the user what to call."""
    if not (words := re.findall(r"[A-Za-z0-9]+", target.stem)) or words[0][0].isdigit():
        raise InputError(
            f"{target}: the names in the file start from its own, which must begin with a letter from a to z. "
            f"Give a name such as policy{target.suffix}."
        )
    program = lower_for_acting(model)
    printer = _PRINTERS[target.suffix.lower()](program, words)
    return printer.print(model), printer.advice()


class _Printer(abc.ABC):
    template: str
    indent: str
    """Of a statement, and of a line of numbers."""
    float_suffix = "f"

    def __init__(self, program: Program, words: list[str]) -> None:
        """`words` are those of the file's name."""
        self.program, self.words = program, words

    @abc.abstractmethod
    def advice(self) -> str: ...

    @abc.abstractmethod
    def blanks(self, model: Model) -> Mapping[str, object]:
        """Those that only this language's template has."""

    def address(self, address: int) -> str:
        return str(address)

    def call(self, kernel: str, arguments: str) -> str:
        return f"{kernel}({arguments})"

    @abc.abstractmethod
    def refuse(self, refusal: str) -> str: ...

    def numbers(self, values: Floats) -> str:
        """NumPy prints the fewest digits that give the same float32 back."""
        texts = [f"{text}{self.float_suffix}," for text in values.ravel().astype(str).tolist()]
        lines = (texts[start : start + _NUMBERS_A_LINE] for start in range(0, len(texts), _NUMBERS_A_LINE))
        return "\n".join(self.indent + " ".join(line) for line in lines)

    def statements(self) -> str:
        lines = []
        for each in self.program.instructions:
            arguments = (
                self.address(n) if isinstance(n, Address) else str(n) for n in each.arguments.values()
            )
            call = self.call(each.kernel, ", ".join(arguments))
            lines.append(f"{call};" if each.refusal is None else f"if (!{call}) {self.refuse(each.refusal)};")
        return "\n".join(self.indent + line for line in lines)

    def print(self, model: Model) -> str:
        program, examples = self.program, make_examples(model, self.program)
        blanks = {
            "comment": "\n".join(f" * {line}".rstrip() for line in describe(model, program)),
            "weights": self.numbers(program.weights),
            "memory_size": len(program.weights) + program.work_size,
            "statements": self.statements(),
            "examples": self.numbers(examples),
            "example_count": len(examples),
            **{name: self.address(span.start) for name, span in program.spans.items()},
            **{f"{name}_size": span.size for name, span in program.spans.items()},
            **self.blanks(model),
        }
        used = {each.kernel for each in program.instructions}
        used |= {name for name in ("mask", "carry") if program.spans[name].size}
        text = (resources.files(__package__) / "templates" / self.template).read_text()
        text = re.sub(
            r"(?ms)^ *//if ([\w ]+)\n(.*?)^ *//end\n",
            lambda found: found[2] if used.intersection(found[1].split()) else "",
            text,
        )
        return re.sub(r"@(\w+)@", lambda found: str(blanks[found[1]]), text)


class _C(_Printer):
    template, indent = "policy.h.tmpl", "    "

    @property
    def _prefix(self) -> str:
        return "_".join(self.words).lower()

    def advice(self) -> str:
        flash, ram = 4 * len(self.program.weights), 4 * self.program.work_size
        return (
            f"Call {self._prefix}_act. The weights are {flash:,} constant bytes, and acting uses {ram:,} bytes "
            f"of {'stack' if ram <= _MOST_ON_THE_STACK else 'static memory'}."
        )

    def blanks(self, model: Model) -> Mapping[str, object]:
        fits = 4 * self.program.work_size <= _MOST_ON_THE_STACK
        return {
            "name": self._prefix,
            "NAME": self._prefix.upper(),
            "ID": model.id.upper(),
            "work_size": self.program.work_size,
            "fits_the_stack": int(fits),
        }

    def address(self, address: int) -> str:
        offset = address - len(self.program.weights)
        return f"{self._prefix}_weights + {address}" if offset < 0 else f"work + {offset}"

    def call(self, kernel: str, arguments: str) -> str:
        return f"{self._prefix}_{kernel}_kernel({arguments})"

    def refuse(self, refusal: str) -> str:
        return f"return {self._prefix.upper()}_{refusal.upper()}"


class _JavaScript(_Printer):
    template, indent, float_suffix = "policy.mjs.tmpl", "  ", ""

    def advice(self) -> str:
        return "Import act from it."

    def blanks(self, model: Model) -> Mapping[str, object]:
        assert model.metadata.meaning is not None
        actions = model.metadata.meaning.spaces.actions
        is_number = actions.flat and not actions.leaves[""].shape
        return {"action_is_a_number": str(is_number).lower()}

    def refuse(self, refusal: str) -> str:
        return f'throw new RangeError("{_REFUSALS[refusal]}")'


class _CSharp(_Printer):
    template, indent = "Policy.cs.tmpl", "        "
    _TAKEN = ("Act", "SelfTest", "InputSize", "ActionSize", "MaskSize", "CarrySize", "System")

    @property
    def _class(self) -> str:
        return "".join(word[0].upper() + word[1:] for word in self.words)

    def advice(self) -> str:
        return f"Call {self._class}.Act."

    def blanks(self, model: Model) -> Mapping[str, object]:
        if self._class in self._TAKEN:
            raise InputError(
                f"The file uses the name {self._class}, so its class cannot. Give a name such as Policy.cs."
            )
        return {"Name": self._class}

    def refuse(self, refusal: str) -> str:
        return f'throw new System.ArgumentException("{_REFUSALS[refusal]}")'


_PRINTERS: dict[str, type[_Printer]] = {".h": _C, ".mjs": _JavaScript, ".cs": _CSharp}
