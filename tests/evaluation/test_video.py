import numpy as np
import pytest
from PIL import Image

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.envs.protocol import Exchange, Records
from kerasrl.errors import ConfigError
from kerasrl.evaluation.video import VideoRecorder, check_video_path

SPEC = BehaviorSpec((SensorSpec("rays", (1,)), SensorSpec("eye", (8, 16, 2))), ActionSpec(1))


def exchange(shades, num_ended=0):
    """Each agent's newest frame is one shade of grey, and the frame before it white."""
    pictures = np.ones((len(shades), 8, 16, 2), np.float32)
    pictures[..., 1] = np.reshape(list(shades.values()), (-1, 1, 1)) / 255
    zeros = np.zeros(len(shades))
    records = Records(SPEC, num_ended, np.array(list(shades)), (zeros, pictures), zeros, zeros)
    return Exchange({TeamKey("Seer"): records})


def test_a_camera_follows_one_agent_to_the_end_of_its_episode(tmp_path):
    film = VideoRecorder(object())
    film.watch(exchange({1: 10, 2: 200}), {})
    film.watch(exchange({2: 200}), {})
    film.watch(exchange({2: 200, 1: 20}), {})
    film.watch(exchange({1: 30, 2: 200}, num_ended=1), {})
    film.watch(exchange({2: 40}), {})
    film.save(tmp_path / "film.gif")
    with Image.open(tmp_path / "film.gif") as gif:
        assert gif.size == (256, 128)
        shades = [gif.seek(i) or gif.convert("L").getpixel((0, 0)) for i in range(gif.n_frames)]
    assert shades == [10, 20, 30, 40]


def test_nothing_to_film_is_explained(tmp_path):
    with pytest.raises(ConfigError, match="needs a camera"):
        VideoRecorder(object()).save(tmp_path / "film.gif")


@pytest.mark.parametrize(("name", "advice"), [("a.avi", r"\.webp"), ("absent/a.gif", "no folder")])
def test_a_bad_path_is_refused_before_playing(tmp_path, name, advice):
    with pytest.raises(ConfigError, match=advice):
        check_video_path(tmp_path / name)
