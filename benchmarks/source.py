"""A 64-64 policy as a source file, beside onnxruntime: python -m benchmarks.source [c] [node] [cortex]

In each round the two sides take turns. The peers go into .tools/: `c` gets onnxruntime's C headers with micromamba,
and `node` gets onnxruntime-node with npm.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks.slices import ROOT, hardware
from relayrl_core import main, train
from tests.toolchains import program, run

ROUNDS, CALLS = 9, 20_000
NETWORK = {"hidden": [64, 64], "activation": "tanh", "layer_norm": False}
ALGORITHM = {"name": "ppo", "normalize_observations": True, "network": NETWORK}
C_TIMER = """
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <time.h>
#include "policy.h"

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(void) {
    float input[4] = {0.0f, 0.1f, -0.02f, 0.3f}, action = 0.0f;
    int64_t chosen = 0, shape[2] = {1, 4};
    const char *input_name = "input", *output_name = "action";
    const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    OrtMemoryInfo *cpu;
    OrtValue *given, *result;
    if (ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "peer", &env) || ort->CreateSessionOptions(&options) ||
        ort->SetIntraOpNumThreads(options, 1) || ort->CreateSession(env, "run/model/model.onnx", options, &session) ||
        ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu) ||
        ort->CreateTensorWithDataAsOrtValue(cpu, input, 16, shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &given) ||
        ort->CreateTensorWithDataAsOrtValue(cpu, &chosen, 8, shape, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &result)
    ) return 1;
    for (int round = 0; round < ROUNDS; round++) {
        const double began = microseconds();
        for (int call = 0; call < CALLS; call++) {
            input[0] = 0.01f * (call % 100) + 0.001f * action; /* Each call waits for the last, as in a game. */
            if (policy_act(input, NULL, NULL, &action)) return 1;
        }
        const double between = microseconds();
        for (int call = 0; call < CALLS; call++) {
            input[0] = 0.01f * (call % 100) + 0.001f * chosen;
            if (ort->Run(session, NULL, &input_name, (const OrtValue **)&given, 1, &output_name, 1, &result)) return 1;
        }
        printf("[%f, %f]\\n", (between - began) / CALLS, (microseconds() - between) / CALLS);
    }
    return action != chosen;
}
"""
NODE_TIMER = """
import ort from "onnxruntime-node";
const { act } = await import(process.argv[1] + "/policy.mjs");
const session = await ort.InferenceSession.create(process.argv[1] + "/run/model/model.onnx", { intraOpNumThreads: 1 });
const input = new Float32Array([0, 0.1, -0.02, 0.3]), feeds = { input: new ort.Tensor("float32", input, [1, 4]) };
const rounds = [], calls = 5000;
for (let round = 0; round < ROUNDS; round++) {
  const began = performance.now();
  for (let call = 0; call < calls; call++) input[0] = 0.01 * (call % 100) + 0.001 * act(input);
  const between = performance.now();
  for (let call = 0; call < calls; call++) {
    input[0] = 0.01 * (call % 100) + 0.001 * Number((await session.run(feeds, ["action"])).action.data[0]);
  }
  rounds.push([between - began, performance.now() - between].map((milliseconds) => milliseconds * 1000 / calls));
}
console.log(JSON.stringify(rounds));
"""


def report(name: str, peer: str, rounds: list[tuple[float, float]]) -> None:
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(b / a for a, b in rounds)
    print(f"{name}: {ours:.2f} us an action. {peer}: {theirs:.2f} us. {ratio:.1f}x as quick.")


def c(folder: Path) -> None:
    """The peer is the installed onnxruntime's library, called from the same C program with its tensors ready."""
    peers = ROOT / ".tools" / "c-peers"
    if not peers.is_dir():
        run(
            "micromamba",
            "create",
            "-y",
            "-p",
            peers,
            "-c",
            "conda-forge",
            "--no-deps",
            "onnxruntime-cpp=1.24=*cpu",
        )
    (library,) = Path(str(metadata.distribution("onnxruntime").locate_file("onnxruntime/capi"))).glob(
        "libonnxruntime.so.*"
    )
    (folder / "libonnxruntime.so.1").symlink_to(library)
    (folder / "timer.c").write_text(C_TIMER)
    flags = [f"-DROUNDS={ROUNDS}", f"-DCALLS={CALLS}", f"-I{peers}/include/onnxruntime/core/session"]
    for compiler in ("gcc", "clang"):
        run(program(compiler), "-O2", *flags, "timer.c", library, f"-Wl,-rpath,{folder}", "-lm", cwd=folder)
        printed = run(folder / "a.out", cwd=folder)
        report(f"C, {compiler} -O2", "onnxruntime's C API", list(map(json.loads, printed.splitlines())))


def node(folder: Path) -> None:
    peers = ROOT / ".tools" / "node-peers"
    if not (peers / "node_modules" / "onnxruntime-node").is_dir():
        # Its install script would only fetch the libraries for CUDA.
        run("npm", "install", "--prefix", peers, "--ignore-scripts", "--no-audit", "onnxruntime-node")
    code = NODE_TIMER.replace("ROUNDS", str(ROUNDS))
    rounds = json.loads(run(program("node"), "--input-type=module", "-e", code, folder, cwd=peers))
    report("JavaScript", "onnxruntime-node", rounds)


def cortex(folder: Path) -> None:
    """What the policy adds to a program for a Cortex-M4. Its stack is that of all its functions together."""
    shutil.copytree(ROOT / "examples" / "cortex_m4", folder, dirs_exist_ok=True)
    cpu = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os", "-fstack-usage"]
    linking = ["-nostartfiles", "--specs=nano.specs", "-T", "board.ld", "-lm", "-o", "firmware"]
    sizes = []
    for result in ("0", "policy_act(input, NULL, NULL, action)"):
        (folder / "main.c").write_text(
            f'#include "policy.h"\nint main(void) {{ float *input = (float *)0x20000000, action[1]; return {result}; }}'
        )
        run(program("arm-none-eabi-gcc"), *cpu, "start.c", "main.c", *linking, cwd=folder)
        sizes.append(np.array(run(program("arm-none-eabi-size"), folder / "firmware").split()[6:9], int))
    flash, data, zeroed = sizes[1] - sizes[0]
    stack = sum(int(line.split("\t")[1]) for line in (folder / "firmware-main.su").read_text().splitlines())
    print(
        f"Cortex-M4, -Os: {flash + data:,} bytes of flash, {data + zeroed} of static RAM, {stack} of stack."
    )


if __name__ == "__main__":
    print(hardware())
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parts = {"c": c, "node": node, "cortex": cortex}
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        train({"run": {"steps": 4096}, "env": {"id": "CartPole-v1"}, "algorithm": ALGORITHM}, scratch / "run")
        for file in ("policy.h", "policy.mjs"):
            assert main(["convert", str(scratch / "run"), str(scratch / file)]) == 0
        for name in sys.argv[1:] or parts:
            parts[name](scratch)
