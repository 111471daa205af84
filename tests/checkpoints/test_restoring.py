import attrs
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.checkpoints.restoring import restore
from kerasrl.errors import ConfigError
from tests.checkpoints.runs import opened, resumed, state


def variables(value, sizes):
    return {name: tf.Variable(np.full(size, value, np.float32)) for name, size in sizes.items()}


@pytest.fixture
def saved(tmp_path):
    ones = variables(1, {"policy/a": 1, "policy/b": 2, "policy_optimizer/a": 1, "gail/a": 1})
    with opened(tmp_path) as store:
        store.save({"A": attrs.evolve(state(1), variables=ones)}, {})
    return resumed(tmp_path).behaviors["A"]


def test_what_fits_is_restored_and_the_rest_is_named(saved, caplog):
    live = variables(0, {"policy/a": 1, "policy/b": 2, "policy_optimizer/a": 3, "rnd/a": 1})

    restore(saved, live, required_prefixes=["policy"])

    assert [variable.numpy().mean() for variable in live.values()] == [1, 1, 0, 0]
    assert "fits policy_optimizer/a, rnd/a" in caplog.text
    assert "also holds gail/a" in caplog.text


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"policy/b": 3}, r"policy/b was \[2\] and is now \[3\]"),
        ({"policy/b": 2, "policy/c": 1}, "policy/c is not in the checkpoint"),
        ({}, "policy/b is only in the checkpoint"),
    ],
)
def test_a_changed_network_is_named_and_nothing_is_assigned(saved, sizes, message):
    live = variables(0, {"policy/a": 1, **sizes})
    with pytest.raises(ConfigError, match=message):
        restore(saved, live, required_prefixes=["policy/"])
    assert live["policy/a"].numpy() == 0
