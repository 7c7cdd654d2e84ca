# Every public name, and the module that has it. docs/api.md describes them.
from .acting.collector import Collector as Collector, spawn_seeds as spawn_seeds
from .acting.environments import (
    Schedules as Schedules,
    give_cautions as give_cautions,
    open_environment as open_environment,
    random_steps as random_steps,
)
from .acting.tally import read_infos as read_infos
from .builtin.evaluation.evaluate import evaluate as evaluate, open_fitting as open_fitting
from .builtin.evaluation.origin import check_own_run as check_own_run
from .builtin.evaluation.scoring import Evaluation as Evaluation, play as play
from .builtin.foreign.onnx_file import read_ports as read_ports
from .builtin.foreign.other_formats import explain_damage as explain_damage
from .builtin.games.opponents import Opposed as Opposed
from .builtin.gymnasium.copies import GymnasiumCopies as GymnasiumCopies, stack_view as stack_view
from .builtin.gymnasium.opening import find_task as find_task
from .builtin.gymnasium.vector import GymnasiumVector as GymnasiumVector
from .builtin.live.agent.actor import Actor as Actor
from .builtin.live.agent.agent import Agent as Agent
from .builtin.live.agent.learning import Learned as Learned
from .builtin.live.collectors import run_collector as run_collector
from .builtin.live.link.served import Question as Question, ServedModel as ServedModel
from .builtin.live.serving.context import ServerContext as ServerContext
from .builtin.live.serving.served_agent import ServedAgent as ServedAgent
from .builtin.processes.children import Children as Children, ParentGone as ParentGone
from .builtin.processes.forks import after_fork as after_fork
from .builtin.processes.inbox import Inbox as Inbox
from .builtin.processes.jobs import read_job as read_job, write_job as write_job
from .builtin.processes.machine import (
    count_cores as count_cores,
    is_loopback as is_loopback,
    state_folder as state_folder,
)
from .builtin.processes.wire import (
    LOCAL_WIRE as LOCAL_WIRE,
    FrameError as FrameError,
    Message as Message,
    Wire as Wire,
)
from .builtin.recorded.formats import (
    find_format as find_format,
    missing_file_sinks as missing_file_sinks,
    read_trajectories as read_trajectories,
)
from .builtin.reporting.monitors import Monitors as Monitors
from .builtin.reporting.progress_file import read_progress as read_progress
from .cli.display import (
    describe_metrics as describe_metrics,
    show_progress as show_progress,
    summarize as summarize,
)
from .cli.main import main as main
from .config.arguments import call_with as call_with
from .config.checking import check_config as check_config, merge_env as merge_env
from .config.config import Choice as Choice, Config as Config
from .config.document import ConfigSource as ConfigSource, Typed as Typed, read_document as read_document
from .config.fields import (
    Schedule as Schedule,
    Secret as Secret,
    check_count as check_count,
    setting as setting,
    within as within,
)
from .config.imports import Import as Import
from .config.secrets import hide_secrets as hide_secrets, leaves as leaves
from .config.structure import plain as plain
from .config.tables import RunConfig as RunConfig
from .data.arrays import (
    Array as Array,
    Columns as Columns,
    Flags as Flags,
    Floats as Floats,
    Integers as Integers,
    all_finite as all_finite,
    any_outside as any_outside,
    any_true as any_true,
    join_masks as join_masks,
    join_rows as join_rows,
    take_rows as take_rows,
)
from .data.batch import Batch as Batch, Experience as Experience, Label as Label
from .data.candidates import Candidates as Candidates
from .data.files import (
    atomic_path as atomic_path,
    read_text as read_text,
    reading as reading,
    sync_folder as sync_folder,
    write_atomically as write_atomically,
)
from .data.layout import Layout as Layout, Space as Space
from .data.metrics import (
    RecentMetrics as RecentMetrics,
    format_figure as format_figure,
    is_episode_metric as is_episode_metric,
    read_info as read_info,
)
from .data.pieces import Joiner as Joiner
from .data.spaces import Spaces as Spaces
from .data.steps import Step as Step, View as View, make_batch as make_batch
from .data.table_columns import TableColumns as TableColumns
from .data.throttle import ThrottledLog as ThrottledLog
from .data.trajectory import Trajectory as Trajectory
from .data.values import one_number as one_number, read_array as read_array, read_result as read_result
from .errors import (
    ConfigError as ConfigError,
    InputError as InputError,
    ModelError as ModelError,
    RelayError as RelayError,
    needing as needing,
)
from .model.action import Action as Action
from .model.backend import Backend as Backend, Port as Port, Session as Session
from .model.bundle import find_bundles as find_bundles, read_bundle as read_bundle
from .model.head import Head as Head
from .model.loading import (
    ModelSource as ModelSource,
    assign_policies as assign_policies,
    load_model as load_model,
    load_models as load_models,
    make_backend as make_backend,
)
from .model.metadata import Meaning as Meaning, Metadata as Metadata
from .model.model import SOLE_POLICY as SOLE_POLICY, LiveWeights as LiveWeights, Model as Model
from .model.policy import Policy as Policy
from .model.runner import Runner as Runner
from .plugins.command import (
    Answer as Answer,
    Command as Command,
    Subcommand as Subcommand,
    add_config_arguments as add_config_arguments,
)
from .plugins.driving import Callback as Callback, Feed as Feed, MakeEnv as MakeEnv, Pool as Pool
from .plugins.environment import (
    SOLE_AGENT as SOLE_AGENT,
    Environment as Environment,
    Outcome as Outcome,
    QuietStep as QuietStep,
    Task as Task,
)
from .plugins.hookspecs import hookimpl as hookimpl
from .plugins.learner import Learner as Learner, State as State
from .plugins.monitor import Monitor as Monitor
from .plugins.offer import Context as Context, Offer as Offer, Table as Table
from .plugins.registry import registry as registry
from .plugins.sink import Format as Format, Sink as Sink
from .plugins.transport import (
    Bytes as Bytes,
    Codec as Codec,
    Endpoint as Endpoint,
    Launcher as Launcher,
    ObservationCodec as ObservationCodec,
    Server as Server,
    Service as Service,
    Transport as Transport,
)
from .tracebacks import definition as definition, explain as explain, name_failure as name_failure
from .training.checkpoint import Checkpoint as Checkpoint
from .training.folder import (
    RunFolder as RunFolder,
    discard_folder as discard_folder,
    new_folder as new_folder,
    replace_models as replace_models,
    save_models as save_models,
)
from .training.report import Report as Report
from .training.run import Run as Run
from .training.signals import (
    deferred_interrupt as deferred_interrupt,
    handling_stops as handling_stops,
    unless_interrupted as unless_interrupted,
)
from .training.sinks import Sinks as Sinks
from .training.starting import build_learner as build_learner
from .training.train import (
    check as check,
    take_turns as take_turns,
    train as train,
    wrap_environment as wrap_environment,
)
from .training.trainer import Trainer as Trainer
