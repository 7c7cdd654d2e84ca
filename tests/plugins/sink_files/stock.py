"""Trajectories, sinks and Rust-made files for these tests."""

import attrs
import numpy as np

from relayrl_core import Context, Trajectory
from relayrl_sink_files import relayrl_formats, relayrl_sinks

ACTOR = "12345678-1234-4234-8234-123456789abc"
LAYOUTS = {"csv": ("csv", {}), "single": ("arrow", {"trajectories_per_file": 1}), "packed": ("arrow", {})}
FORMAT = relayrl_formats()[0].build(None, Context())
HEADER = (
    "backend,actor_id,timestamp,obs_dtype,obs_shape,obs_f32,obs_f64,obs_binary,act_dtype,act_shape,act_f32,"
    "act_f64,act_binary,mask_dtype,mask_shape,mask_f32,mask_f64,mask_binary,reward,done,aux_data"
)
RUST = f"""{HEADER}
NdArray,{ACTOR},1700000000,NdArray(F32),[2],"[1.0,2.5]",,,NdArray(I16),[1],,,"[1,1]",NdArray(F32),[2],"[1.0,0.0]",,,0.5,false,{{}}
NdArray,{ACTOR},1700000001,NdArray(F32),[2],"[3.0,4.0]",,,NdArray(I16),[1],,,"[2,0]",,,,,,1.25,false,"{{""note"":{{""String"":""é;x""}}}}"
NdArray,{ACTOR},1700000007,,,,,,,,,,,,,,,,2.0,true,
"""


def open_sink(layout, folder, **keys):
    name, fixed = LAYOUTS[layout]
    offer = next(offer for offer in relayrl_sinks() if offer.name == name)
    return offer.build(offer.config(directory=folder, **fixed, **keys), Context())


def store(layout, folder, trajectories, **keys):
    sink = open_sink(layout, folder, **keys)
    for trajectory in trajectories:
        sink.write(trajectory)
    sink.close()


def episode(number=0, steps=3, width=2, **changes):
    fields = {
        "id": f"episode {number}",
        "actor_id": ACTOR,
        "observations": np.arange(steps * width, dtype=np.float32).reshape(steps, width) + number,
        "actions": np.arange(steps),
        "rewards": np.arange(1, steps + 1, dtype=np.float32),
        "versions": np.zeros(steps, np.int64),
        "terminated": True,
        "timestamp": 1700000000,
    }
    return Trajectory(**{**fields, **changes})


def exact(value):
    """A form that is equal only for the same structure, key order, dtypes, shapes and bits."""
    if isinstance(value, Trajectory):
        return exact(attrs.asdict(value, recurse=False))
    if isinstance(value, dict):
        return "dict", [(key, exact(child)) for key, child in value.items()]
    if isinstance(value, tuple | list):
        return type(value).__name__, [exact(child) for child in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name, value.shape, value.tobytes()
    return value


def read(path):
    return list(FORMAT.trajectories(path))


def ids(path):
    return [trajectory.id for trajectory in read(path)]
