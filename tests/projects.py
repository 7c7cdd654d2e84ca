"""Installs plugin projects into a folder of their own, and runs their tests."""

from tests.forks import run_python
from tests.processes import environment

# A project's author need not have the plugins of pytest that we have, and they are slow to load.
_ONLY_PYTEST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def python(*arguments, site, cwd=None):
    done = run_python(*arguments, env=environment(site) | _ONLY_PYTEST, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(site, *projects):
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    python("-m", "pip", "install", *options, "--target", site, *projects, site=site)


def run_tests(project, site):
    """Against the installed copy: `-P` keeps the project's own folder off the path."""
    return python("-P", "-m", "pytest", "-p", "no:cacheprovider", "-q", "tests", site=site, cwd=project)
