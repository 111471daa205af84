"""What a behavior turns out to be when it connects."""

from kerasrl.diagnosis.readings import sensor_label
from kerasrl.errors import ConfigError
from kerasrl.spaces.specs import BehaviorSpec, TeamKey


def introduce(key: TeamKey, spec: BehaviorSpec, *, agents: int, games: int) -> str:
    """`agents` are those of one game that ask for its first decision."""
    team = f", team {key.team}," if key.team else ""
    each = f" in each of {games} games" if games > 1 else ""
    sensors = [
        f"{sensor_label(spec.sensors, index)} {list(sensor.shape)}{' (goal)' * sensor.is_goal}"
        for index, sensor in enumerate(spec.sensors)
    ]
    actions = []
    if size := spec.actions.continuous_size:
        actions.append(f"{size} continuous")
    if branches := spec.actions.branches:
        actions.append(f"discrete branches {list(branches)}")
    return (
        f"'{key.behavior}'{team} has {agents} agent{'s' * (agents != 1)}{each}. "
        f"Sensors: {', '.join(sensors) or 'none'}. Actions: {', '.join(actions) or 'none'}."
    )


def require_senses_and_actions(name: str, spec: BehaviorSpec) -> None:
    """Raises ConfigError. Only Unity gets this far: Python's empty spaces are refused as read."""
    if not spec.actions.continuous_size and not spec.actions.branches:
        raise ConfigError(
            f"'{name}' has no actions, so there is nothing to learn. In its Behavior Parameters, "
            "set Continuous Actions or Discrete Branches above 0. If it is not meant to learn, "
            "set its Behavior Type to Heuristic Only."
        )
    if not any(all(sensor.shape) for sensor in spec.sensors):
        raise ConfigError(
            f"'{name}' observes nothing. In its Behavior Parameters, set the Space Size to the "
            "number of values that CollectObservations adds, or add a sensor component."
        )
