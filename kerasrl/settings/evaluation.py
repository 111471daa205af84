"""`evaluation`: episodes in a separate environment, while training goes on."""

from collections.abc import Mapping
from typing import Any

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.conversion import typed
from kerasrl.settings.environments import EnvSettings
from kerasrl.settings.parameters import Parameter, Sampler
from kerasrl.settings.validation import LARGEST_INT32, SettingError, at_least, between

MAX_EPISODE_STEPS = 10_000


@attrs.frozen(kw_only=True, field_transformer=typed)
class EvaluationSettings:
    """Whatever this leaves unsaid about the environment is as in training."""

    interval: int = attrs.field(default=50_000, validator=at_least(1))
    episodes: int = attrs.field(default=20, validator=at_least(1))
    sample: bool | None = None
    max_episode_steps: int = attrs.field(default=MAX_EPISODE_STEPS, validator=at_least(1))
    env_path: str | None = None
    env_args: tuple[str, ...] | None = None
    num_areas: int | None = attrs.field(default=None, validator=between(1, LARGEST_INT32))
    env_kwargs: dict[str, Any] = attrs.field(factory=dict)
    environment_parameters: dict[str, Parameter] = attrs.field(factory=dict)

    def __attrs_post_init__(self) -> None:
        for name, parameter in self.environment_parameters.items():
            if len(parameter.curriculum) > 1:
                raise SettingError(
                    ("environment_parameters", name),
                    "has several lessons, but scores compare only on one task. Write a number or "
                    "a sampler.",
                )

    def refuse_editor(self, training: EnvSettings) -> None:
        if self.environment(training).uses_editor:
            raise ConfigError(
                "evaluation needs a game of its own, and there is only one Unity Editor. Build the "
                "scene, and give the build's path as evaluation.env_path. Or remove the section, "
                "and choose among the checkpoints afterwards with `kerasrl compare`."
            )

    def environment(self, training: EnvSettings) -> EnvSettings:
        """It is played on this machine, wherever training's workers are."""
        return attrs.evolve(
            training,
            env_path=self.env_path or training.env_path,
            env_args=training.env_args if self.env_args is None else self.env_args,
            num_areas=self.num_areas or training.num_areas,
            env_kwargs=training.env_kwargs | self.env_kwargs,
            ray_address=None,
        )

    def parameters(self, training: Mapping[str, Parameter]) -> dict[str, Sampler]:
        """A curriculum is judged by its last lesson from the start, so that all scores compare."""
        parameters = {**training, **self.environment_parameters}
        return {name: parameter.curriculum[-1].value for name, parameter in parameters.items()}
