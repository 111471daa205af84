"""Unity games, built or in the Editor, and what users need to write their own side channels."""

from kerasrl.envs.unity.environment import UnityEnvironment
from kerasrl.envs.unity.executable import find_executable
from kerasrl.envs.unity.payloads import MessageReader, MessageWriter
from kerasrl.envs.unity.side_channels import SideChannel

__all__ = ["MessageReader", "MessageWriter", "SideChannel", "UnityEnvironment", "find_executable"]
