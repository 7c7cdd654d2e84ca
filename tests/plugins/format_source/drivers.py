"""Programs that call many generated policies, so that each compiler runs once.

A driver reads lines of a policy's number, its input, its mask and its carry. For each it prints 0, the action and
the carry, or else why the policy refused, and the carry. First it prints each policy's self-test, as 0 if it passes.
"""

from tests.toolchains import program, run

WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror"]
_C = """
#include <stdio.h>
#include <stdlib.h>
INCLUDES

static float next(void) {
    float value;
    if (scanf("%f", &value) != 1) exit(0);
    return value;
}

#define SERVE(name, NAME) { \\
    static float input[NAME##_INPUT_SIZE], carry[NAME##_CARRY_SIZE + 1], action[NAME##_ACTION_SIZE]; \\
    unsigned char mask[NAME##_MASK_SIZE + 1]; \\
    const int flags = NAME##_MASK_SIZE, kept = NAME##_CARRY_SIZE; \\
    for (int i = 0; i < NAME##_INPUT_SIZE; i++) input[i] = next(); \\
    for (int i = 0; i < flags; i++) mask[i] = (unsigned char)(255 * next()); \\
    for (int i = 0; i < kept; i++) carry[i] = next(); \\
    const int refusal = name##_act(input, flags ? mask : NULL, kept ? carry : NULL, action); \\
    printf("%d", refusal); \\
    for (int i = 0; !refusal && i < NAME##_ACTION_SIZE; i++) printf(" %.9g", (double)action[i]); \\
    for (int i = 0; i < kept; i++) printf(" %.9g", (double)carry[i]); \\
    printf("\\n"); \\
}

int main(void) {
    SELF_TESTS
    for (;;) switch ((int)next()) {
        CASES
    }
}
"""
_JAVASCRIPT = """
import { readFileSync } from "node:fs";
const policies = await Promise.all(NAMES.map((name) => import(`./${name}.mjs`)));
const reasons = [/holds a NaN/, /outside its space/, /allows nothing/, /gave a NaN/];
for (const policy of policies) console.log(policy.selfTest() ? 0 : 1);
for (const line of readFileSync(0, "utf8").trim().split("\\n")) {
  const [number, ...rest] = line.replaceAll("inf", "Infinity").split(" ").map(Number);
  const { act, INPUT_SIZE, MASK_SIZE, CARRY_SIZE } = policies[number];
  const input = rest.splice(0, INPUT_SIZE), mask = rest.splice(0, MASK_SIZE).map(Boolean);
  let answer;
  try {
    answer = [0, act(input, MASK_SIZE ? mask : null, CARRY_SIZE ? rest : undefined)].flat();
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    answer = [reasons.findIndex((reason) => reason.test(error.message)) + 1];
  }
  console.log([...answer, ...rest].join(" "));
}
"""
_CSHARP = """
using System;
using System.Linq;
using static System.Globalization.CultureInfo;

static class Driver {
    static string[] reasons = { "holds a NaN", "outside its space", "allows nothing", "gave a NaN" };

    static void Serve(float[] rest, Action<float[], bool[], float[], float[]> act, int inputs, int flags, int actions) {
        float[] carry = rest.Skip(inputs + flags).ToArray(), action = new float[actions];
        bool[] mask = flags == 0 ? null : rest.Skip(inputs).Take(flags).Select(flag => flag != 0).ToArray();
        try {
            act(rest.Take(inputs).ToArray(), mask, carry.Length == 0 ? null : carry, action);
            Console.Write(0);
        } catch (ArgumentException error) {
            Console.Write(Array.FindIndex(reasons, error.Message.Contains) + 1);
            action = new float[0];
        }
        Console.WriteLine(string.Concat(action.Concat(carry).Select(x => " " + x.ToString("G9", InvariantCulture))));
    }

    static void Main() {
        SELF_TESTS
        for (string line; (line = Console.ReadLine()) != null;) {
            var words = line.Replace("nan", "NaN").Replace("inf", "Infinity").Split(' ');
            var rest = words.Skip(1).Select(word => float.Parse(word, InvariantCulture)).ToArray();
            switch (int.Parse(words[0])) {
                CASES
            }
        }
    }
}
"""


def _fill(text, **blanks):
    for blank, lines in blanks.items():
        text = text.replace(blank, "\n".join(lines))
    return text


def build_c(folder, names, compiler, *flags):
    """Returns the command that runs the driver."""
    text = _fill(
        _C,
        INCLUDES=(f'#include "{name}.h"' for name in names),
        SELF_TESTS=(f'printf("%d\\n", {name}_self_test());' for name in names),
        CASES=(f"case {n}: SERVE({name}, {name.upper()}) break;" for n, name in enumerate(names)),
    )
    (folder / "driver.c").write_text(text)
    run(program(compiler), *WARNINGS, *flags, "driver.c", "-o", "driver", "-lm", cwd=folder)
    return [folder / "driver"]


def build_javascript(folder, names):
    (folder / "driver.mjs").write_text(_JAVASCRIPT.replace("NAMES", repr(list(names))))
    return [program("node"), folder / "driver.mjs"]


def build_csharp(folder, names):
    classes = [name.title().replace("_", "") for name in names]
    text = _fill(
        _CSHARP,
        SELF_TESTS=(f"Console.WriteLine({name}.SelfTest() ? 0 : 1);" for name in classes),
        CASES=(
            f"case {n}: Serve(rest, {name}.Act, {name}.InputSize, {name}.MaskSize, {name}.ActionSize); break;"
            for n, name in enumerate(classes)
        ),
    )
    (folder / "driver.cs").write_text(text)
    files = [f"{name}.cs" for name in ("driver", *names)]
    run(program("mcs"), "-warnaserror", "-warn:4", "-out:driver.exe", *files, cwd=folder)
    return [program("mono"), folder / "driver.exe"]


def ask(command, policies, questions):
    """The self-tests of that many policies, and the numbers of each answer. A question is (policy, numbers)."""
    lines = [" ".join([str(policy), *(f"{x:.9g}" for x in numbers)]) for policy, numbers in questions]
    printed = run(*command, input="\n".join(lines) + "\n").splitlines()
    assert len(printed) == policies + len(questions)
    return list(map(int, printed[:policies])), [list(map(float, line.split())) for line in printed[policies:]]
