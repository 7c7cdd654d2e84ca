import contextlib
import importlib
import inspect
import re
import shutil
import tomllib

import pytest

import relayrl_nets as nets
from relayrl_core import ConfigError, check_config, read_document
from relayrl_nets.tensors import functions, nodes
from relayrl_nets.tensors.tensor import Recorded
from scripts import document_keys
from tests.manual import follow, read_blocks
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TOOLKIT = ROOT / "docs" / "toolkit.md"
FIRST_AGENT = ROOT / "docs" / "tutorials" / "first-agent.md"
# The two pages on plugins show parts of files, which have tests of their own.
WITH_EXAMPLES = [
    page
    for page in PAGES
    if page.stem not in ("first-agent", "first-plugin", "plugins")
    and any(block.runs for block in read_blocks(page.read_text()))
]


def blocks(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in pages
        for index, code in enumerate(re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()))
    ]


@pytest.fixture(scope="module")
def first_agent(tmp_path_factory):
    """The folder of a reader who has followed the first tutorial, which other pages build on."""
    folder = tmp_path_factory.mktemp("docs")
    follow(FIRST_AGENT, folder)
    return folder


@pytest.mark.slow
def test_the_first_tutorial_leaves_the_files_that_it_names(first_agent):
    for name in ("model/model.onnx", "progress.csv", "checkpoint.safetensors"):
        assert (first_agent / "runs" / "cartpole" / name).is_file()
    assert (first_agent / "cartpole.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_a_pages_examples_print_what_it_shows(page, tmp_path, request):
    if "first-agent.md" in page.read_text():
        shutil.copytree(request.getfixturevalue("first_agent"), tmp_path, dirs_exist_ok=True)
    follow(page, tmp_path)


@pytest.mark.parametrize(
    ("code", "output", "complaint"),
    [
        ("print('took 3 s: 1,200.5')", "took ... s: <1,000 to 1300>", None),
        ("print(-0.5, 1e-05)", "<-1 to 0> <0 to 0.1>", None),
        ("print(399)", "<400 to 500>", "but it printed"),
        ("print(501)", "<400 to 500>", "but it printed"),
        ("print(-450)", "...<400 to 500>", "but it printed"),
        ("print('nan')", "<400 to 500>", "but it printed"),
        ("print('1x5')", "1.5", "but it printed"),
        ("print('one\\ntwo')", "one...", "but it printed"),
        ("print('one')", "one\ntwo", "but it printed"),
        ("len('shows nothing')", None, "needs an output"),
    ],
)
def test_an_example_is_held_to_its_output(tmp_path, code, output, complaint):
    page = tmp_path / "page.md"
    page.write_text(f"```python\n{code}\n```\n" + (f"```output\n{output}\n```\n" if output else ""))
    with pytest.raises(AssertionError, match=complaint) if complaint else contextlib.nullcontext():
        follow(page, tmp_path)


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
        check_config(read_document(tables))
    except ConfigError as error:
        excused = ("is missing", "no installed plugin offers")
        assert [line for line in str(error).splitlines() if not any(words in line for words in excused)] == []


@pytest.mark.parametrize("config", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_config_is_valid(config):
    assert check_config(read_document(config)).algorithm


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
    ["relayrl_core", "relayrl_core.testing", "relayrl_nets", "relayrl_format_source", "relayrl_launcher_ray"],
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
