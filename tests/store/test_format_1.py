"""Every release must open `format_1/`. Never write it anew: a new format gets a folder of its own.

It holds steps 1 (the best) and 2 of a tiny policy, each of whose variables is filled with the step.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import assign, named_variables
from kerasrl.settings import behavior_from_dict
from tests.store.runs import resumed


@pytest.mark.parametrize(("asked", "step"), [(None, 2), (1, 1)])
def test_a_run_of_format_1_resumes(tmp_path, asked, step):
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run")

    run = resumed(tmp_path, asked)

    saved = run.behaviors["A"]
    assert (run.run_state, saved.counters) == ({"lesson": step}, {"updates": step})
    assert (saved.step, saved.reward, saved.is_best) == (step, step / 2, step == 1)
    np.testing.assert_equal(saved.read_arrays(), {"ratings": [1200]})
    network = behavior_from_dict(saved.settings).network_settings
    variables = named_variables(Policy(saved.spec, network, seed=0), "policy")
    assign(saved.read_variables(), variables)
    assert not variables.pop("policy/preprocessor/normalizer_0/missed").numpy().any()
    assert all((variable.numpy() == step).all() for variable in variables.values())
