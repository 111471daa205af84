"""Reads .demo files into columns, and pairs each observation with its action.

Unity writes a record before the agent decides, so the action and the reward in record i + 1
are those that followed the observation in record i. Files converted from an older format hold
the action in record i instead; they give themselves away by a last record without any.
"""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.data.trajectories import Rows, Segments, Trajectories
from kerasrl.demos.container import SUFFIX, ContainerReader, EmptyDemoError, parse_description
from kerasrl.errors import DemoError
from kerasrl.system.files import user_path
from kerasrl.unity.wire.generated.unity_pb2 import (
    AgentActionProto,
    AgentInfoActionPairProto,
    BrainParametersProto,
    ObservationProto,
    SpaceTypeProto,
)
from kerasrl.unity.wire.messages import WireError, read_action_spec
from kerasrl.unity.wire.observations import (
    CHANNELS_FIRST_AXES,
    ObservationDecoder,
    decode_action_masks,
)

logger = logging.getLogger(__name__)

UNKNOWN_BRANCH_SIZE = 0

_RECORDS_PER_BATCH = 128


@attrs.frozen(eq=False, kw_only=True)
class Recording:
    """One file. Row i is record i, whichever observation its action and reward belong to."""

    path: Path
    behavior_name: str  # with its "?team=0", if it has one
    declared_shapes: tuple[tuple[int, ...], ...]
    unsure_of_image_order: bool  # its images' layout depends on a Unity package that is unknown
    spec: BehaviorSpec
    rows: Rows
    has_action: np.ndarray  # [R] bool; a row without one holds zeros
    done: np.ndarray  # [R] bool
    max_step_reached: np.ndarray  # [R] bool


def read_recordings(
    path: str, *, image_order: str = "auto", live: BehaviorSpec | None = None
) -> Iterator[Recording]:
    """Yields a file, or in order of name each file of a folder that is not empty.

    Args:
        live: The environment's, for what files leave out: some actions, and the order of images.
    """
    location = user_path(path)
    try:
        if location.is_dir():
            yield from _read_folder(location, image_order, live)
        elif not location.exists():
            raise DemoError(
                f"There is no demonstration at {path}. Give a {SUFFIX} file or a folder of them; "
                f"a relative path starts at {Path.cwd()}."
            )
        elif not location.name.endswith(SUFFIX):
            raise DemoError(f"{path} is not a {SUFFIX} file. Give one, or a folder of them.")
        else:
            yield _read_file(location, image_order, live)
    except OSError as error:
        raise DemoError(f"Cannot read {path}: {error}. Check the path and its rights.") from error


def _read_folder(folder: Path, image_order: str, live: BehaviorSpec | None) -> Iterator[Recording]:
    # Names that begin with "._" are what macOS leaves beside files on a foreign disk.
    files = sorted(
        file
        for file in folder.iterdir()
        if file.name.endswith(SUFFIX) and not file.name.startswith("._") and not file.is_dir()
    )
    if not files:
        raise DemoError(f"{folder} holds no {SUFFIX} file. Give the folder directly above them.")
    num_empty = 0
    for file in files:
        try:
            yield _read_file(file, image_order, live)
        except EmptyDemoError:
            logger.warning("Skipping %s, which is empty.", file)
            num_empty += 1
    if num_empty == len(files):
        raise DemoError(f"Every {SUFFIX} file in {folder} is empty. Record them again.")


def _read_file(path: Path, image_order: str, live: BehaviorSpec | None) -> Recording:
    with path.open("rb") as file:
        try:
            return _decode_file(path, ContainerReader(file, path), image_order, live)
        except WireError as error:
            raise DemoError(f"{path} cannot be read. {error}") from None


def _decode_file(
    path: Path, reader: ContainerReader, image_order: str, live: BehaviorSpec | None
) -> Recording:
    records, brain = reader.records(), reader.brain
    first = next(records)
    observations = first.agent_info.observations
    is_unsure = image_order == "auto" and any(map(_order_depends_on_package, observations))
    live_orders = {sensor.floats_channels_first for sensor in live.sensors} if live else set()
    if brain.kerasrl_description:
        image_order = "auto"  # The setting is about the game's sensors, not about our writer.
    elif is_unsure and live_orders - {None}:
        image_order, is_unsure = "channels_first" if True in live_orders else "auto", False
    decoder = ObservationDecoder(first.agent_info, package_version=None, image_order=image_order)
    action_reader = _ActionReader(brain, first.action_info, live.actions if live else None)
    spec = BehaviorSpec(decoder.sensors, action_reader.spec)
    if brain.kerasrl_description:
        spec = parse_description(brain.kerasrl_description, spec)

    tables, flags = [], []
    records = itertools.chain([first], records)
    while batch := list(itertools.islice(records, _RECORDS_PER_BATCH)):
        rows, batch_flags = _decode_batch(batch, decoder, action_reader)
        tables.append(rows)
        flags.append(batch_flags)
    has_action, done, max_step_reached = np.concatenate(flags, axis=1)
    return Recording(
        path=path,
        behavior_name=brain.brain_name,
        declared_shapes=tuple(tuple(observation.shape) for observation in observations),
        unsure_of_image_order=is_unsure,
        spec=spec,
        rows=Rows.concatenate(tables),
        has_action=has_action,
        done=done,
        max_step_reached=max_step_reached,
    )


def _order_depends_on_package(observation: ObservationProto) -> bool:
    return (
        tuple(observation.dimension_properties) == CHANNELS_FIRST_AXES
        and observation.HasField("float_data")
        and any(channels > 1 for channels in observation.shape[:1])
    )


class _ActionReader:
    """Finds the actions in the records of any package, and what their space is."""

    def __init__(
        self, brain: BrainParametersProto, first: AgentActionProto, live: ActionSpec | None
    ) -> None:
        declared = read_action_spec(brain)
        self._old_field_is_continuous = bool(declared.continuous_size) or (
            brain.vector_action_space_type_deprecated == SpaceTypeProto.continuous
        )
        # The header leaves out the actions of actuator components, and the records do not.
        widths = tuple(map(len, self._parts(first)))
        if not any(widths) or widths == _widths(declared):
            self.spec = declared
        elif live is not None and widths == _widths(live):
            self.spec = live
        elif widths[1] == len(declared.branches):
            self.spec = ActionSpec(widths[0], declared.branches)
        else:
            self.spec = ActionSpec(widths[0], (UNKNOWN_BRANCH_SIZE,) * widths[1])

    def read(self, actions: Sequence[AgentActionProto]) -> tuple[np.ndarray, ...]:
        """Returns [N, K] continuous actions, [N, D] discrete ones, and [N] whether there is any."""
        widths = _widths(self.spec)
        continuous = np.zeros((len(actions), widths[0]), np.float32)
        discrete = np.zeros((len(actions), widths[1]), np.float64)
        present = np.zeros(len(actions), bool)
        for row, action in enumerate(actions):
            values, choices = self._parts(action)
            if (len(values), len(choices)) == widths:
                continuous[row], discrete[row], present[row] = values, choices, True
            elif values or choices:
                raise WireError(
                    f"A record has {len(values)} continuous and {len(choices)} discrete actions "
                    f"where others have {widths[0]} and {widths[1]}. Record it again."
                )
        # Old files hold choices as floats. One that is no int32 becomes -1, which is no choice.
        choosable = np.abs(discrete) < 2**31
        return continuous, np.where(choosable, discrete, -1).astype(np.int32), present

    def _parts(self, action: AgentActionProto) -> tuple[list[float], list[int] | list[float]]:
        if action.continuous_actions or action.discrete_actions:
            return action.continuous_actions[:], action.discrete_actions[:]
        old_field = action.vector_actions_deprecated[:]
        return (old_field, []) if self._old_field_is_continuous else ([], old_field)


def _widths(actions: ActionSpec) -> tuple[int, int]:
    return actions.continuous_size, len(actions.branches)


def _decode_batch(
    records: Sequence[AgentInfoActionPairProto],
    decoder: ObservationDecoder,
    action_reader: _ActionReader,
) -> tuple[Rows, np.ndarray]:
    """Returns the rows, and [3, N] flags: has an action, is done, reached the step limit."""
    infos = [record.agent_info for record in records]
    continuous, discrete, present = action_reader.read([record.action_info for record in records])
    masks = decode_action_masks(infos, action_reader.spec)
    if masks is None:
        masks = np.ones((len(infos), action_reader.spec.num_choices), bool)
    nothing = np.zeros((len(infos), 0), np.float32)
    rows = Rows(
        observations=decoder.decode(infos),
        action_masks=masks,
        memory=nothing,
        continuous_actions=continuous,
        discrete_actions=discrete,
        log_probs=nothing,
        rewards=np.array([info.reward for info in infos], np.float32),
        group_rewards=np.array([info.group_reward for info in infos], np.float32),
        exchanges=np.zeros(len(infos), np.int64),
    )
    done, max_step_reached = np.array([(info.done, info.max_step_reached) for info in infos]).T
    return rows, np.stack([present, done, max_step_reached])


def detect_pairing(recording: Recording) -> str:
    """Returns which record holds an observation's action: the "next" or the "same"."""
    return "next" if recording.has_action[-1] else "same"


def find_steps(recording: Recording, pairing: str) -> np.ndarray:
    """Returns [R] bool: whether each record begins a transition that can be learned from."""
    rows = recording.rows
    sound = _finite(rows.rewards) & _finite(rows.group_rewards)
    for observations in rows.observations:
        sound &= _finite(observations)
    sizes = np.array(recording.spec.actions.branches, np.int64)
    in_range = (rows.discrete_actions < sizes) | (sizes == UNKNOWN_BRANCH_SIZE)
    legal = recording.has_action & _finite(rows.continuous_actions)
    legal &= (in_range & (rows.discrete_actions >= 0)).all(axis=1)

    goes_on = ~recording.done[:-1]
    usable = sound[:-1] & sound[1:] & (legal[1:] if pairing == "next" else legal[:-1])
    spoiled = np.flatnonzero(goes_on & ~usable)
    if len(spoiled):
        logger.warning(
            "%s: leaving out %d of its steps, the first at record %d, for holding NaN or infinity, "
            "no action, or a choice outside its branch.",
            recording.path,
            len(spoiled),
            spoiled[0],
        )
    return np.append(goes_on & usable, False)


def pair(recording: Recording, pairing: str = "auto") -> Trajectories:
    """Pairs observations with actions, in a segment per episode, split at unusable steps."""
    pairing = detect_pairing(recording) if pairing == "auto" else pairing
    is_step = find_steps(recording, pairing)
    follows_step = np.roll(is_step, 1)
    firsts, finals = (
        np.flatnonzero(is_step & ~follows_step),
        np.flatnonzero(follows_step & ~is_step),
    )

    def of_step(column: np.ndarray, offset: int) -> np.ndarray:
        moved = np.roll(column, -offset, axis=0)
        moved[~is_step] = 0
        return moved

    recorded, action_offset = recording.rows, int(pairing == "next")
    rows = attrs.evolve(
        recorded,
        continuous_actions=of_step(recorded.continuous_actions, action_offset),
        discrete_actions=of_step(recorded.discrete_actions, action_offset),
        rewards=of_step(recorded.rewards, 1),
        group_rewards=of_step(recorded.group_rewards, 1),
    )
    rows = _allow_chosen(rows, is_step, recording.spec.actions)
    in_segment = is_step | follows_step
    done, out_of_time = recording.done[finals], recording.max_step_reached[finals]
    segments = Segments(
        lengths=finals - firsts,
        terminated=done & ~out_of_time,
        truncated=done & out_of_time,
        episodes=np.arange(len(finals)),
        groups=np.zeros(len(finals), np.int64),
    )
    return Trajectories(rows if in_segment.all() else rows[in_segment], segments)


def _allow_chosen(rows: Rows, is_step: np.ndarray, actions: ActionSpec) -> Rows:
    """Unmasks each recorded choice: a person may ignore the mask, at an infinite loss."""
    masks = rows.action_masks.copy()
    for branch, columns in enumerate(actions.branch_slices):
        masks[is_step, columns.start + rows.discrete_actions[is_step, branch]] = True
    return attrs.evolve(rows, action_masks=masks)


def _finite(column: np.ndarray) -> np.ndarray:
    """Returns [R] bool: whether a row holds neither NaN nor infinity."""
    if column.dtype == np.uint8:
        return np.ones(len(column), bool)
    return np.asarray(np.isfinite(column).all(axis=tuple(range(1, column.ndim))))
