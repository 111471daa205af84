"""Opens an environment of any kind."""

from kerasrl.envs.protocol import Environment, EnvRecipe
from kerasrl.errors import ConfigError


def open_environment(recipe: EnvRecipe) -> Environment:
    """Starts the environment that `recipe` describes. The caller closes it."""
    if recipe.settings.wrappers and recipe.kind.exports_for_unity:
        raise ConfigError(
            "env_settings.wrappers are for Gymnasium and PettingZoo: a model in Unity could not "
            "apply them. Remove them, or name a Python environment with --env."
        )
    return recipe.kind.open(recipe)
