import numpy as np

from kerasrl.store.checkpoint import with_branches_joined


def test_layers_slots_and_snapshots_are_joined_in_the_order_of_their_numbers():
    places = "policy/head/{}/kernel", "optimizer/policy/head/{}/bias/m", "snapshots/0/head/{}/bias"
    numbers = sorted(range(12), key=str)
    saved = {x.format(f"branch_{n}"): np.full((1, 1 + n % 2), n) for x in places for n in numbers}

    joined = with_branches_joined(saved)

    row = [0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 7, 7, 8, 9, 9, 10, 11, 11]
    np.testing.assert_equal(joined, {place.format("choices"): [row] for place in places})


def test_an_encoders_own_layers_and_misfits_stay():
    saved = {
        "policy/body/encoder/sensor_0/head/branch_0/bias": np.zeros(2),
        "policy/head/branch_0/kernel": np.zeros((4, 2)),
        "policy/head/branch_1/kernel": np.zeros((5, 2)),
    }
    assert with_branches_joined(saved).keys() == saved.keys()
