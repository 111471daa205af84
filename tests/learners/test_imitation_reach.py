import pytest

from tests.learners.reach import imitate


@pytest.mark.parametrize("camera", [False, True], ids=["vector", "camera"])
@pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])
@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_gail_and_cloning_reach_the_goal_unrewarded(tmp_path, trainer_type, continuous, camera):
    in_training, exported = imitate(
        tmp_path, trainer_type, continuous=continuous, camera=camera, seed=1
    )

    assert in_training > 0.9
    assert exported > 0.9
