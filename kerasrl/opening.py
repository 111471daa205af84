"""Opens an environment of any kind."""

from kerasrl.envs.protocol import Environment, EnvRecipe
from kerasrl.errors import ConfigError


def open_environment(recipe: EnvRecipe) -> Environment:
    """Starts the environment that `recipe` describes. The caller closes it."""
    kind = recipe.kind
    if recipe.settings.wrappers and kind.exports_for_unity:
        raise ConfigError(
            "env_settings.wrappers are for Gymnasium and PettingZoo: a model in Unity could not "
            "apply them. Remove them, or name a Python environment with --env."
        )
    if recipe.settings.vectorized and (kind.exports_for_unity or kind.has_named_agents):
        raise ConfigError("env_settings.vectorized is for Gymnasium. Remove it.")
    if kind.open:
        return kind.open(recipe)
    from kerasrl.unity.environment import UnityEnvironment

    return UnityEnvironment(recipe)
