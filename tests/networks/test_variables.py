"""How messages name groups of variables."""

from kerasrl.networks.variables import name_parts


def test_a_part_is_named_as_a_whole_only_if_all_its_variables_are_meant():
    new = [f"critics/team_{index}" for index in range(7)] + ["recall/kernel", "recall/bias"]

    assert name_parts(new, [*new, "critics/kernel"]) == "some of critics, recall"
    assert name_parts(new[-2:], new) == "recall/kernel, recall/bias"
