"""Installs plugin projects into a folder of their own, and runs their tests."""

import subprocess
import sys

from tests.processes import environment


def python(*arguments, site, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(site), cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(site, *projects):
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    python("-m", "pip", "install", *options, "--target", site, *projects, site=site)


def run_tests(project, site):
    """Against the installed copy: `-P` keeps the project's own folder off the path."""
    return python("-P", "-m", "pytest", "-p", "no:cacheprovider", "-q", "tests", site=site, cwd=project)
