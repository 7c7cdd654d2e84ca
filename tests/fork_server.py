"""A process that has imported RelayRL once, and forks for each command that `tests/forks.py` asks of it.

A request is JSON with the arguments, folder and environment. Three descriptors come with it: standard output,
standard error, and a socket that gets the command's process id and later its exit status.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import socket
import sys
import tempfile

import numpy as np

import relayrl_core
from tests.tasks import small_run

_OFTEN_IMPORTED = ("pandas", "pyarrow", "zmq", "nats", "fastapi", "uvicorn", "pytest")
_LONGEST_REQUEST = 1 << 18


def warm_up():
    """A short run imports what training needs, and compiles the kernels that most tests' runs use."""
    for name in _OFTEN_IMPORTED:
        importlib.import_module(name)
    for name in relayrl_core.__all__:
        getattr(relayrl_core, name)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        # A fork has no threads but its own, so this run must start none.
        relayrl_core.train(small_run(256, run={"threads": 1}), f"{folder}/run")
    relayrl_core.registry.cache_clear()  # A command may have more plugins on its path.
    del sys.modules["tests"], sys.modules["tests.tasks"]  # A command must find these on its own path.
    gc.collect()
    gc.freeze()  # Otherwise each fork's collector would go through all of it again.


def serve(requests):
    """Returns only in a fork, with that fork's request."""
    while True:
        text, descriptors, _, _ = socket.recv_fds(requests, _LONGEST_REQUEST, 3)
        if not text:
            sys.exit()  # The tests have ended.
        output, errors, reports = descriptors
        if is_watcher := os.fork() == 0:
            requests.close()
            fork_and_report(reports)
            os.dup2(output, 1)
            os.dup2(errors, 2)
        for descriptor in descriptors:
            os.close(descriptor)
        if is_watcher:
            return json.loads(text)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def fork_and_report(reports):
    """Returns in the new process. Only a parent can learn an exit status, so this one stays to report it."""
    if pid := os.fork():
        with contextlib.suppress(BrokenPipeError):
            os.write(reports, b"%d" % pid)
            os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)


def run(arguments, cwd, env):
    """Does what `python [-P] -m MODULE ...` does."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    np.random.seed()  # Every fork would draw the same numbers.
    first = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:] = dict.fromkeys([*first, *sys.path])
    option = arguments.index("-m")
    if "-P" not in arguments[:option]:
        sys.path.insert(0, cwd)
    importlib.invalidate_caches()
    sys.argv = arguments[option + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    warm_up()
    del sys.path[0]  # The repository, which `python -m` put there.
    run(**serve(socket.socket(fileno=int(sys.argv[1]))))
