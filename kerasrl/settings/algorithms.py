# TRANSITIONAL
from kerasrl.learners.registry import BUILT_IN_ALGORITHMS, find_algorithm  # noqa: F401
from kerasrl.settings.networks import PolicyHead  # noqa: F401
