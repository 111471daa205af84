"""Finds the learner that a `trainer_type` names. It imports no TensorFlow for a built-in one."""

from kerasrl.errors import KerasRLError
from kerasrl.learners.algorithm import Algorithm
from kerasrl.learners.auto import AUTO
from kerasrl.learners.bc import BC
from kerasrl.learners.ppo import POCA, PPO
from kerasrl.learners.sac import SAC
from kerasrl.system.backend import import_tensorflow
from kerasrl.system.plugins import load_object

BUILT_IN_ALGORITHMS = {algorithm.name: algorithm for algorithm in (PPO, SAC, POCA, BC, AUTO)}


def find_algorithm(name: str) -> Algorithm:
    """Returns a built-in learner, or imports the one written `module:Name`."""
    if name in BUILT_IN_ALGORITHMS:
        return BUILT_IN_ALGORITHMS[name]
    import_tensorflow()  # Before the plug-in does, noisily and with whatever backend Keras has.
    try:
        found = load_object(name, setting="trainer_type")
    except KerasRLError as error:
        reason = str(error).removeprefix("trainer_type: ")
        raise ValueError(f"is {name!r}, which cannot be loaded: {reason}") from None
    if not isinstance(found, Algorithm):
        raise ValueError(f"is {name!r}, which is no kerasrl.Algorithm. Name one that is.")
    return found
