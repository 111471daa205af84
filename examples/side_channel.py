"""A side channel of your own: the Python end of Unity's FloatPropertiesChannel.

Put this file where you start training, and add to the config:

    env_settings:
      side_channels:
        - import_path: side_channel:FloatProperties
          options: {properties: {difficulty: 2}}
"""

import uuid

from kerasrl import MessageReader, MessageWriter


class FloatProperties:
    """Each worker makes one. It tells its game `properties`, and which worker it belongs to."""

    channel_id = uuid.UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")  # ChannelId in C#

    def __init__(self, worker_id: int, properties: dict[str, float]) -> None:
        self._worker_id = worker_id
        self._unsent = {"worker": worker_id, **properties}

    def receive(self, message: bytes) -> None:
        """Called with each message from the game."""
        reader = MessageReader(message)
        print(f"Game {self._worker_id} set {reader.read_string()} to {reader.read_float()}")

    def outgoing(self) -> list[MessageWriter]:
        """Called for every reply, the first reset included."""
        unsent, self._unsent = self._unsent, {}
        return [MessageWriter().write_string(k).write_float(v) for k, v in unsent.items()]
