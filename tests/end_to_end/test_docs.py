import contextlib
import importlib
import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

import relayrl_nets as nets
from relayrl_core import ConfigError, train
from relayrl_core.config.checking import check_config
from relayrl_core.config.document import Document
from relayrl_nets.tensors import functions, nodes
from relayrl_nets.tensors.tensor import Recorded
from scripts import document_keys
from tests.links import started
from tests.processes import ROOT, free_port, relayrl, write_config
from tests.tasks import small_run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TOOLKIT = ROOT / "docs" / "toolkit.md"


def blocks(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in pages
        for index, code in enumerate(re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()))
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples take the reader to have."""
    folder = tmp_path_factory.mktemp("docs")
    train(
        small_run(sinks=[{"name": "arrow", "directory": folder / "episodes"}]), folder / "runs" / "cartpole"
    )
    model = {"directory": "runs", "model_name": "client_model", "format": "pt"}
    shutil.copytree(folder / "runs" / "cartpole" / "model", folder / "runs" / "client_model.pt")
    rust = {"client_config": {}, "transport_config": {"local_model_module": model}}
    (folder / "client_config.json").write_text(json.dumps(rust))
    return folder


def follow(page, folder):
    """As a reader does: it saves the blocks that name a file, and runs the others in order."""
    text = (ROOT / "docs" / "tutorials" / f"{page}.md").read_text()
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if name := re.match(r"# (\w+\.(?:py|toml))\n", code):
            (folder / name[1]).write_text(code)
        elif language == "sh":
            for program, *arguments in map(shlex.split, code.splitlines()):
                if program != "pip":
                    assert program == "relayrl"
                    relayrl(*arguments, cwd=folder)
        else:
            done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


# The first plugin, and the command on the page of plugins, have tests of their own.
@pytest.mark.parametrize(
    "pages", ["first-agent policy-in-a-program", "own-environment", "not-learning", "recorded-data"]
)
def test_a_reader_can_follow_the_tutorials(tmp_path, pages):
    for page in pages.split():
        follow(page, tmp_path)
    assert list(tmp_path.glob("runs/*/model/model.onnx"))


@pytest.mark.parametrize(
    "code",
    blocks("python", [page for page in PAGES if page.parent.name != "tutorials" and page.stem != "plugins"]),
)
def test_a_python_example_runs(files, tmp_path, code):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    with contextlib.ExitStack() as stack:
        if "serve.toml" in code:
            agent = {"model": "runs/cartpole", "inference": "server", "deadline_seconds": 60}
            tables = {
                "agent": agent,
                "transport": {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"},
            }
            config = write_config(tmp_path / "serve.toml", tables)
            stack.enter_context(started("serve", "inference", config, log=tmp_path / "log"))
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_toolkits_page_shows_the_example_dqn_whole():
    source = (ROOT / "examples" / "dqn" / "relayrl_dqn" / "__init__.py").read_text()
    assert blocks("python", [TOOLKIT])[0].values[0] == source


def test_the_listed_subset_is_what_is_recorded():
    section = TOOLKIT.read_text().partition("\n## The subset\n")[2].partition("\n## ")[0]
    rows = {kind: re.findall(r"`(.+?)`", row) for kind, row in re.findall(r"(?m)^\| (.+?) \|(.*)", section)}
    operators, listed_functions = rows.pop("Operators"), rows.pop("Functions")

    members = {name for name in dir(Recorded(nodes.constant(0.0), ())) if not name.startswith("_")}
    assert sorted(name for row in rows.values() for name in row) == sorted(members - {"node", "kind"})
    assert set(listed_functions) == {
        f"nets.{name}" if name in nets.__all__ else f"F.{name}" for name in functions.FUNCTIONS
    }
    symbols = r"+ - * / // % ** @ < <= > >= == != & \| ^ ~ []"
    methods = "add sub mul truediv floordiv mod pow matmul lt le gt ge eq ne and or xor invert getitem"
    assert operators == [
        symbol
        for symbol, name in zip(symbols.split(), methods.split(), strict=True)
        if f"__{name}__" in vars(Recorded)
    ]


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_toml_example_has_no_mistake_but_for_what_it_leaves_out(text):
    tables = tomllib.loads(text)
    if "project" in tables:
        assert tables["project"]["entry-points"]["relayrl"]
        return
    if "algorithm" in tables:
        tables["algorithm"].setdefault("name", "mappo" if "policies" in text else "ppo")
    try:
        check_config(Document(tables))
    except ConfigError as error:
        excused = ("is missing", "no installed plugin offers")
        assert [line for line in str(error).splitlines() if not any(words in line for words in excused)] == []


@pytest.mark.parametrize("config", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_config_is_valid(config):
    assert check_config(Document(tomllib.loads(config.read_text()), config)).algorithm


def test_the_page_of_keys_matches_the_config_classes():
    assert document_keys.PAGE.read_text() == document_keys.page(), "run: python -m scripts.document_keys"


def test_links_lead_somewhere_and_the_index_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                page.name
            )
    index = ROOT / "docs" / "index.md"
    listed = {index.parent / target for target in re.findall(r"\]\((.+?)\)", index.read_text())}
    assert set(PAGES[1:]) - listed == {index}


@pytest.mark.parametrize(
    "package",
    ["relayrl_core", "relayrl_core.testing", "relayrl_nets", "relayrl_launcher_ray"],
)
def test_the_page_of_names_has_every_public_name_and_only_real_members(package):
    module = importlib.import_module(package)
    section = (ROOT / "docs" / "api.md").read_text().partition(f"\n## {package}\n")[2].partition("\n## ")[0]
    assert [name for name in module.__all__ if f"`{name}`" not in section] == []
    for names, members in re.findall(r"(?m)^\| (`.*?) \|(.*?)\|", section):
        for name in re.findall(r"`(\w+)`", names):
            assert name in module.__all__
            for member in re.findall(r"`(\w+)`", members):
                kind = getattr(module, name)
                declared = hasattr(kind, member) or member in kind.__annotations__
                assert declared or re.search(rf"self\.{member}\b", inspect.getsource(kind)), (
                    f"{name}.{member}"
                )
