"""Lists what the user docs let programs and scripts rely on, one fact to a line."""

import argparse
import contextlib
import importlib
import inspect
import io
from unittest import mock

import attrs
import yaml

import kerasrl
from kerasrl.cli.main import main, train_main
from kerasrl.settings import dump_settings, load_settings

# The functions that the docs show, and the entry points that pip's scripts call. `name(a,b)` pins
# only those arguments.
FUNCTIONS = """train load_policy settings.load_settings(source) settings.dump_settings
    demos.load_demonstrations(path) demos.summary.summarize_demonstrations learners.from_replay
    unity.parallel_env unity.vector_env unity.gym_env cli.main.main cli.main.train_main"""

# Each class with the members that the docs show. `__init__` counts where users make the object.
CLASSES = {
    "KerasRLError": "",
    "TrainingResult": "path behaviors was_stopped",
    "BehaviorResult": """step reached_target reached_plateau mean_reward best_reward best_rating
        best_predates_resume onnx best_onnx saved_model""",
    "Summary": "behavior step seconds is_training scalars histograms sums deviations",
    "TrainedPolicy": "spec act act_many reset distribution values keras_model",
    "Algorithm": "__init__(name,settings,make_learner,head,check)",
    "BehaviorSpec": "__init__(sensors,actions) sensors actions",
    "SensorSpec": "__init__(name,shape) name shape",
    "ActionSpec": "__init__(continuous_size,branches) continuous_size branches",
    "Transitions": """observations next_observations continuous_actions discrete_actions
        terminated valid""",
    "MessageReader": "__init__ read_bool read_int read_float read_floats read_string",
    "MessageWriter": "__init__ write_bool write_int write_float write_floats write_string",
    "DemoWriter": "__init__ __enter__ __exit__ for_spaces begin_episode add_step close",
    "learners.LearnerSetup": "policy settings next_seed copy_policy() adam(name,models)",
    "learners.ReplayBatch": """observations next_observations continuous_actions discrete_actions
        valid action_masks next_action_masks memory noise rewards discounts""",
    "models.PolicyModel": "",
}

# Of these, the docs promise that their fields are the YAML's keys. The defaults are pinned as a
# configuration gets them, by `SPARSE_CONFIG`.
SETTINGS = """RunSettings EnvSettings AgentAssignment EngineSettings CheckpointSettings
    TorchSettings EvaluationSettings Plugin BehaviorSettings PPOSettings AutoSettings ReplaySettings
    SACSettings BCSettings NetworkSettings MemorySettings CloningSettings InitMapping
    SelfPlaySettings ExtrinsicSettings CuriositySettings RNDSettings GAILSettings
    CustomSignalSettings Parameter Lesson CompletionCriteria ConstantSampler UniformSampler
    GaussianSampler MultiRangeUniformSampler"""

COMMANDS = (
    *("train", "check", "init", "evaluate", "compare", "plot", "export", "inspect"),
    *("demo info", "demo record"),
)

# Every kind of section, with as little as it must be given. `auto` may retune its defaults.
SPARSE_CONFIG = """
env_settings:
  env_path: pettingzoo:game
  seed: 1
  agents: {red: {team: 1}}
stats_writers: [{import_path: "module:Writer"}]
behaviors:
  Ppo:
    network_settings: {memory: {}}
    self_play: {}
    behavioral_cloning: {demo_path: a.demo}
    reward_signals:
      extrinsic: {}
      curiosity: {}
      rnd: {}
      gail: {demo_path: a.demo}
      own: {import_path: "module:Signal"}
  Sac: {trainer_type: sac}
  Poca: {trainer_type: poca}
  Bc: {trainer_type: bc, demo_path: a.demo}
environment_parameters:
  uniform: {sampler_type: uniform, sampler_parameters: {}}
  gaussian: {sampler_type: gaussian, sampler_parameters: {}}
  ranges: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[0, 1]]}}
  lessons:
    curriculum:
      - {name: First, value: 1, completion_criteria: {behavior: Ppo}}
      - {name: Last, value: 2}
"""
FLAGS_WITH_VALUES = """--env=game --base-port=6000 --bind=127.0.0.2 --num-areas=2 --timeout-wait=3
    --seed=4 --image-order=channels_last --width=105 --height=106 --quality-level=1 --time-scale=8
    --target-frame-rate=9 --capture-frame-rate=10 --num-envs=11 --max-lifetime-restarts=12
    --restarts-rate-limit-n=13 --restarts-rate-limit-period-s=14 --run-id=id --results-dir=out
    --initialize-from=other --max-steps=15 --torch-device=cpu --no-graphics --force
    --deterministic --inference --env-args --level 2"""


def list_facts():
    facts = [*_python_facts(), *_command_facts(), *_settings_facts()]
    return sorted(set(facts))


def find_breaks(released, current):
    """Facts that were lost, and new demands on calls and commands that were there before."""
    released, current = set(released), set(current)
    lost = (fact for fact in released - current if " needs " not in fact)
    demands = (fact for fact in current - released if " needs " in fact)
    return [
        *(f"lost: {fact}" for fact in sorted(lost)),
        *(f"new: {fact}" for fact in sorted(demands) if fact.partition(" needs ")[0] in released),
    ]


def describe(name, function, only=None):
    """The facts of a function's signature, for all of its arguments or `only` those named."""
    yield name
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    for position, parameter in enumerate(parameters):
        subject = f"{name}({parameter.name})"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes any {parameter.kind.description} arguments"
            continue
        if parameter.default is parameter.empty:
            yield f"{name} needs {parameter.name}"
        if only is not None and parameter.name not in only:
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{subject} at position {position}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{subject} by name"
        if isinstance(parameter.default, int | float | str | tuple | None):
            yield f"{subject} = {parameter.default!r}"


def _python_facts():
    for shown, only in map(_with_arguments, FUNCTIONS.split()):
        for name, function in _find("kerasrl", [shown]):
            yield from describe(name, function, only)
    for name, cls in _find("kerasrl", CLASSES):
        yield f"{name} is an Exception" if issubclass(cls, Exception) else name
        for member in CLASSES[name.removeprefix("kerasrl.")].split():
            yield from _member_facts(name, cls, member)
    for name, cls in _find("kerasrl.settings", SETTINGS.split()):
        yield name
        for field in attrs.fields(cls):
            if field.init and not field.name.startswith("_"):
                yield f"{name}.{field.name}"
                if field.default is attrs.NOTHING:
                    yield f"{name} needs {field.name}"
    yield f"kerasrl.__version__ is a {type(kerasrl.__version__).__name__}"


def _find(package, names):
    """Each of the names that still exists in `package`, in full, with what it names."""
    for name in names:
        module, _, attribute = f"{package}.{name}".rpartition(".")
        if thing := getattr(importlib.import_module(module), attribute, None):
            yield f"{module}.{attribute}", thing


def _with_arguments(shown):
    name, has_list, arguments = shown.rstrip(")").partition("(")
    return name, arguments.split(",") if has_list else None


def _member_facts(name, cls, shown):
    member, only = _with_arguments(shown)
    value = getattr(cls, member, None)
    if inspect.isroutine(value) and member not in ("__enter__", "__exit__"):
        yield from describe(f"{name}.{member}", value, only)
    elif hasattr(cls, member) or any(member in inspect.get_annotations(x) for x in cls.__mro__):
        yield f"{name}.{member}"


def _command_facts():
    yield from _flags("kerasrl", _parser(main, []))
    yield from _flags("kerasrl-train", _parser(train_main, []))
    for command in COMMANDS:
        yield from _flags(f"kerasrl {command}", _parser(main, command.split()))


def _parser(entry_point, words):
    """The parser that answers `--help`, since the text leaves out the hidden flags."""
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        entry_point([*words, "--help"])
    return print_help.call_args.args[0]


def _flags(command, parser):
    yield command
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            count = {None: 1, "?": 1}.get(action.nargs, action.nargs)
            yield f"{command} {name} takes {count}"
            yield from (f"{command} {name} may be {choice}" for choice in action.choices or ())
            if action.required:
                yield f"{command} needs {name}"
            elif action.default not in (None, False, [], argparse.SUPPRESS):
                yield f"{command} {name} = {action.default!r}"


def _settings_facts():
    dumped = dump_settings(load_settings(yaml.safe_load(SPARSE_CONFIG)))
    yield from flatten("setting ", yaml.safe_load(dumped))
    plain = _checked("--seed=0", "--max-steps=1")
    flagged = _checked(*FLAGS_WITH_VALUES.split())
    yield from (f"flags set {fact}" for fact in flagged - plain)


def _checked(*flags):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["check", *flags])
    return set(flatten("", yaml.safe_load(output.getvalue())))


def flatten(prefix, data, path=()):
    """A fact for each value in nested plain data."""
    if isinstance(data, dict | list) and data:
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from flatten(prefix, value, (*path, str(key)))
    else:
        yield f"{prefix}{'.'.join(path)} = {data!r}"


if __name__ == "__main__":
    print("\n".join(list_facts()))
