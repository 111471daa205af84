"""`network_settings`: the shape of a policy, critic or reward model."""

from typing import Literal

import attrs

from kerasrl.settings.conversion import typed
from kerasrl.settings.plugin import Plugin
from kerasrl.settings.validation import SettingError, at_least, between, zero_means

ImageEncoderType = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected", "grid"]
PolicyHead = Literal["gaussian", "squashed", "tempered", "greedy"]


@attrs.frozen(kw_only=True, field_transformer=typed)
class MemorySettings:
    """An LSTM of `memory_size` / 2 units, trained on sequences of `sequence_length` steps."""

    sequence_length: int = attrs.field(default=64, validator=at_least(1))
    memory_size: int = attrs.field(default=128, validator=at_least(2))

    def __attrs_post_init__(self) -> None:
        if self.memory_size % 2:
            raise SettingError(
                "memory_size",
                f"is {self.memory_size}, but holds the LSTM's two states of equal size. "
                f"Write an even number, such as {self.memory_size + 1}.",
            )


@attrs.frozen(kw_only=True, field_transformer=typed)
class NetworkSettings:
    """A network. `encoders` is keyed by a sensor's name, or by "vector" or "image"."""

    normalize: bool = False
    hidden_units: int = attrs.field(default=128, validator=at_least(1), metadata=zero_means(1))
    num_layers: int = attrs.field(default=2, validator=at_least(0))
    vis_encode_type: ImageEncoderType = "simple"
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    activation: Literal["swish", "tanh", "relu"] = "swish"
    initialization: Literal["default", "orthogonal"] = "default"
    unscaled_actions: bool = False
    initial_log_std: float = attrs.field(default=0.0, validator=between(-20, 20))
    encoders: dict[str, Plugin] = attrs.field(factory=dict)
