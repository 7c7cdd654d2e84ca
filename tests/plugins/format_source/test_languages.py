"""Generated files, compiled and run by real toolchains, against onnxruntime on the model's own file."""

import re
import shutil

import attrs
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym

from relayrl_core import load_models, main
from tests.plugins.format_source import drivers
from tests.policies import AWKWARD_NAMES, KINDS, draw, draw_mask, edit_graph, flat, model_of
from tests.processes import ROOT
from tests.toolchains import program, run

NOT_FINITE, OUTSIDE_SPACE, NOTHING_ALLOWED, OVERFLOW = 1, 2, 3, 4
STORED = {
    "stored_bc": "259134b/runs/bc",
    "stored_iql": "259134b/runs/iql",
    "stored_rainbow": "259134b/runs/dqn_rainbow",
    "stored_mappo": "259134b/runs/mappo",
    "stored_own_network": "0.1.0/runs/ppo_own_network",
    "stored_optional_mask": "0.1.0/runs/ppo_masked",
}
BUILDS = {
    "gcc": lambda *where: drivers.build_c(*where, "gcc", "-std=c99", "-O2"),
    "clang-fast-math": lambda *where: drivers.build_c(*where, "clang", "-std=c99", "-O1", "-ffast-math"),
    "g++-sanitized": lambda *where: drivers.build_c(
        *where, "g++", "-std=c++11", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    ),
    "node": drivers.build_javascript,
    "mono": drivers.build_csharp,
}
pytestmark = pytest.mark.slow


@attrs.frozen
class Case:
    policy: str
    given: np.ndarray
    expected: np.ndarray
    """The refusal, then any action, then the carry."""
    tolerance: np.ndarray | float = 0.0


def convert(model, target):
    bundle = model.save(target.parent / f"{target.stem}-bundle")
    assert main(["convert", str(bundle), str(target)]) == 0
    return target


def episode(name, model, steps=12):
    """What onnxruntime answers to random observations and masks, with the carry passed along."""
    session, meaning = onnxruntime.InferenceSession(model.data), model.metadata.meaning
    ports = {port.name: port for port in (*session.get_inputs(), *session.get_overridable_initializers())}
    seen, chosen, rng = meaning.spaces.observations, meaning.spaces.actions, np.random.default_rng(1)
    carry, ranges = np.zeros(meaning.carry_size, np.float32), []
    for leaf in chosen.leaves.values():
        is_number = isinstance(leaf.space, gym.Box) and leaf.dtype.kind == "f"
        width = (
            np.nan_to_num(leaf.space.high - leaf.space.low, posinf=1) if is_number else np.zeros(leaf.size)
        )
        ranges.append(np.ravel(width))
    for _ in range(steps):
        observation = draw(seen.space, rng)
        mask = draw_mask(chosen.space, rng)[: None if "mask" in ports else 0]
        feeds = {"mask": mask, "carry": carry}
        for path, part in seen.split(observation).items():
            dtype = ports[port := f"input.{path}".rstrip(".")].type[7:-1].replace("float", "float32")
            feeds[port] = np.asarray(part, dtype)
        names = [f"action.{path}".rstrip(".") for path in chosen.leaves] + ["next_carry"] * bool(len(carry))
        results = session.run(names, {port: value[None] for port, value in feeds.items() if port in ports})
        given = np.concatenate([flat(seen, observation), mask, carry])
        tolerance = 1e-5 * np.concatenate([[0], *ranges, np.full(len(carry), 2)])
        yield Case(name, given, np.concatenate([[0], *map(np.ravel, results)], dtype=float), tolerance)
        carry = results[-1][0] if len(carry) else carry


def sum_the_inputs(graph):
    first = next(tensor for tensor in graph.initializer if tensor.name == "layer0.weight")
    first.raw_data = np.ones(first.dims, np.float32).tobytes()


def refusals(cases):
    """Good cases, each spoilt in one way. The carry must stay as it was."""

    def spoilt(policy, places, value, refusal):
        given = next(case.given for case in reversed(cases) if case.policy == policy).copy()
        given[places] = value
        carry = given[len(given) - model_of(policy).metadata.meaning.carry_size :]
        return Case(policy, given, np.array([refusal, *carry]), 1e-7)

    # The input of own_mask is its action_mask and five numbers. Its choices have two options and three.
    return [
        spoilt("plain", 4, np.nan, NOT_FINITE),
        spoilt("plain", 0, -np.inf, NOT_FINITE),
        spoilt("own_mask", 7, np.nan, NOT_FINITE),
        spoilt("own_mask", -1, np.nan, NOT_FINITE),
        spoilt("lstm", 0, 6, OUTSIDE_SPACE),
        spoilt("lstm", 0, -1, OUTSIDE_SPACE),
        spoilt("lstm", 0, 1.5, OUTSIDE_SPACE),
        spoilt("own_mask", [12, 13, 14], 0, NOTHING_ALLOWED),
        spoilt("own_mask", [0, 1], 0, NOTHING_ALLOWED),
        spoilt("own_mask", [0, 1, 10, 11], [1, 0, 0, 1], NOTHING_ALLOWED),
        Case("summing", np.full(5, 3e38), np.array([OVERFLOW])),
    ]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """A folder with every policy in every language, the policies' names, and the cases for them."""
    folder, models = tmp_path_factory.mktemp("source"), {kind: model_of(kind) for kind in KINDS}
    models["summing"] = edit_graph(models["td3"], sum_the_inputs)
    for name, path in STORED.items():
        models[name] = next(iter(load_models(ROOT / "tests/release" / path).values()))
    for name, model in models.items():
        for suffix in (".h", ".mjs", ".cs"):
            convert(model, folder / f"{name}{suffix}")
    # This copy has one wrong weight, which its self-test must notice.
    for suffix in (".h", ".mjs", ".cs"):
        text = convert(models["plain"], file := folder / f"damaged{suffix}").read_text()
        file.write_text(re.sub(r"(?m)^( +)-?\d\.\d+", r"\g<1>3.5", text, count=1))
    cases = [case for name, model in models.items() for case in episode(name, model)]
    return folder, [*models, "damaged"], cases + refusals(cases)


@pytest.mark.parametrize("build", BUILDS)
def test_it_acts_as_the_onnx_file_does_and_refuses_what_it_must(generated, build):
    folder, names, cases = generated
    questions = [(names.index(case.policy), case.given) for case in cases]
    self_tests, answers = drivers.ask(BUILDS[build](folder, names), len(names), questions)
    assert [name for name, failed in zip(names, self_tests, strict=True) if failed] == ["damaged"]
    for case, answer in zip(cases, answers, strict=True):
        assert len(answer) == len(case.expected), (case, answer)
        off = np.abs(answer - case.expected) > case.tolerance
        assert not off.any() and (np.isnan(answer) == np.isnan(case.expected)).all(), (case, answer)
    for name in KINDS:  # A policy that always did the same would show little.
        assert (
            len({case.expected.tobytes() for case in cases if case.policy == name and not case.expected[0]})
            > 1
        )


def test_a_name_from_the_spaces_stays_inside_one_comment(generated):
    folder, _, _ = generated
    for suffix in (".h", ".mjs", ".cs"):
        text = (folder / f"awkward_names{suffix}").read_text(encoding="ascii")
        comment, _, code = text.partition("*/")
        assert comment.count("observation.") == len(AWKWARD_NAMES)
        assert "{U+002A}{U+002F} oops" in comment and "oops" not in code
        assert not re.search(r"\\|\?\?|</", comment)


def test_a_header_compiles_alone_and_in_two_files_of_one_program(generated, tmp_path):
    folder, _, _ = generated
    shutil.copy(folder / "every_leaf.h", tmp_path)
    for language in (["-xc", "-std=c99"], ["-xc++", "-std=c++17"]):
        run(program("clang"), *drivers.WARNINGS, *language, "-fsyntax-only", tmp_path / "every_leaf.h")
    included = '#include "every_leaf.h"\n' * 2
    (tmp_path / "a.c").write_text(f"{included}int other(void) {{ return every_leaf_self_test(); }}\n")
    (tmp_path / "b.c").write_text(
        f"{included}int other(void);\nint main(void) {{\n"
        "    float input[EVERY_LEAF_INPUT_SIZE] = {0}, action[EVERY_LEAF_ACTION_SIZE];\n"
        "    return other() || every_leaf_act(input, NULL, NULL, action) != EVERY_LEAF_NULL_ARGUMENT;\n}\n"
    )
    run(program("gcc"), *drivers.WARNINGS, "a.c", "b.c", "-lm", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_javascript_refuses_arrays_of_the_wrong_length_and_fills_a_given_one(generated):
    folder, _, _ = generated
    code = """
    import assert from "node:assert/strict";
    import * as plain from "./plain.mjs";
    import * as td3 from "./td3.mjs";
    import * as lstm from "./lstm.mjs";
    const input = [1, 2, 3, 4, 5], action = new Float32Array(3);
    assert.equal(typeof plain.act(input), "number");
    assert.notEqual(td3.act(input), td3.act(input));
    assert.equal(td3.act(input, null, null, action), action);
    assert.deepEqual([...action], td3.act(input));
    assert.throws(() => plain.act([1, 2]), /input must be an array of length 5/);
    assert.throws(() => plain.act([1, 2, 3, 4, null]), /input\\[4\\] is no number/);
    assert.throws(() => plain.act(input, [1, 1, 0]), /takes no mask/);
    assert.throws(() => lstm.act([1]), /carry must be an array of length 10/);
    """
    run(program("node"), "--input-type=module", "-e", code, cwd=folder)


def test_it_runs_on_a_cortex_m4_with_its_weights_in_flash(generated, tmp_path):
    folder, _, cases = generated
    board = ROOT / "examples" / "cortex_m4"
    shutil.copy(folder / "plain.h", tmp_path)
    for name in ("start.c", "board.ld"):
        shutil.copy(board / name, tmp_path)
    own = [case for case in cases if case.policy == "plain" and not case.expected[0]]
    rows = ",".join(
        "{" + ",".join(f"{x:.9e}f" for x in (*case.given, case.expected[1])) + "}" for case in own
    )
    (tmp_path / "main.c").write_text(f"""
        #include "plain.h"
        #include "{folder}/every_leaf.h"
        #include "{folder}/lstm.h"
        static const float rows[][6] = {{{rows}}};
        int main(void) {{
            float action;
            for (int i = 0; i < {len(own)}; i++) {{
                if (plain_act(rows[i], NULL, NULL, &action) || action != rows[i][5]) return 1;
            }}
            return plain_self_test() || every_leaf_self_test() || lstm_self_test();
        }}
    """)
    cpu = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
    linking = ["-nostartfiles", "--specs=nano.specs", "-T", "board.ld", "-lm", "-o", "firmware"]
    run(
        program("arm-none-eabi-gcc"),
        *drivers.WARNINGS,
        *cpu,
        "-Os",
        "start.c",
        "main.c",
        *linking,
        cwd=tmp_path,
    )
    machine = ["-M", "mps2-an386", "-nographic", "-nic", "none", "-semihosting", "-kernel", "firmware"]
    run(program("qemu-system-arm"), *machine, cwd=tmp_path, input="")
    flash, data, zeroed = map(int, run(program("arm-none-eabi-size"), tmp_path / "firmware").split()[6:9])
    assert flash > 4 * 64 * 64 and data + zeroed < 256  # The C library has a little of its own, for errno.
