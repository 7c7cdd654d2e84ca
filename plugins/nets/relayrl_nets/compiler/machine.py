"""Has LLVM compile functions. Every call into llvmlite is here, since any release may change its API."""

import contextlib
import ctypes
import functools
import mmap
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import llvmlite.binding as llvm

# A child that is forked while LLVM works would hang in its first compilation.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


@attrs.frozen
class Cpu:
    triple: str
    name: str
    features: str = ""
    """Such as "+avx2,+fma,-avx512f"."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def tile(self) -> tuple[int, int]:
        """The height and the width, in vectors of 16 floats, of the sums that its registers can hold."""
        features = self.features.split(",")
        if "+avx512f" in features:
            return 12, 2
        return (6, 1) if "+avx" in features or not self.is_x86 else (2, 1)


@functools.cache
def this_cpu() -> Cpu:
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@functools.cache
def _target_machine(cpu: Cpu, role: str) -> Any:
    """Each `role` has its own, since an execution engine takes over the one that it is given."""
    if cpu.triple == llvm.get_process_triple():  # The other targets would take 9 MB.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features, opt=2, jit=True)


@functools.cache
def _loader(cpu: Cpu) -> tuple[Any, dict[str, int]]:
    """An execution engine, and its functions' addresses by their text. The code lives as long as the process."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(cpu, "loading")), {}


def _module(cpu: Cpu, functions: Mapping[str, str]) -> Any:
    """A function's text has its declarations, a blank line, and its definition under the name `@function`."""
    parts = {name: text.split("\n\n") for name, text in functions.items()}
    declarations = {line for declared, _ in parts.values() for line in declared.splitlines()}
    definitions = [defined.replace("@function", f"@{name}", 1) for name, (_, defined) in parts.items()]
    module = llvm.parse_assembly("\n".join([*sorted(declarations), *definitions]))
    module.verify()  # LLVM aborts the process on a module that is not valid.
    # The text is already in the form that we want. It only needs its variables moved into registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    machine = _target_machine(cpu, "compiling")
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    return module


def _release_pages() -> None:
    """LLVM's own code takes 50 MB of memory, and is seldom needed again. The system reads it back if it is."""
    with contextlib.suppress(OSError, AttributeError):  # Only Linux has this file.
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, access, offset = line.split()[:3]
            # Its instructions and the start of its file are never written to, so nothing is lost.
            if line.endswith(b"libllvmlite.so") and (access == b"r-xp" or not int(offset, 16)):
                start, stop = (int(address, 16) for address in span.split(b"-"))
                ctypes.CDLL(None).madvise(
                    ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED
                )


def load(cpu: Cpu, texts: Sequence[str]) -> list[int]:
    """The addresses of these functions. Each distinct one is compiled once in a process."""
    with _compiling:
        engine, addresses = _loader(cpu)
        missing = dict.fromkeys(text for text in texts if text not in addresses)
        if new := {f"relayrl{number}": text for number, text in enumerate(missing, len(addresses))}:
            _release_pages()
            compiled = _target_machine(cpu, "compiling").emit_object(_module(cpu, new))
            engine.add_object_file(llvm.ObjectFileRef.from_data(compiled))
            engine.finalize_object()
            addresses.update({text: engine.get_function_address(name) for name, text in new.items()})
            _release_pages()
        return [addresses[text] for text in texts]


def assembly(cpu: Cpu, texts: Sequence[str]) -> str:
    """The functions as instructions to read. The CPU may be of another kind than this one."""
    with _compiling:
        module = _module(cpu, {f"relayrl{number}": text for number, text in enumerate(texts)})
        return str(_target_machine(cpu, "compiling").emit_assembly(module))
