import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.normalizer import Normalizer, Preprocessor
from kerasrl.networks.variables import named_variables
from tests.networks.examples import CAMERA, EMPTY, ENTITIES, VECTOR, random_observations


def statistics(normalizer):
    return normalizer.count.numpy(), normalizer.mean.numpy()[0], normalizer.variance.numpy()[0]


@pytest.mark.parametrize("reload", [False, True])
def test_statistics_are_those_of_all_rows(reload, tmp_path):
    normalizer = Normalizer(1)
    normalizer.update(np.array([[0.0]] * 3 + [[1.0]] * 3))
    assert statistics(normalizer) == pytest.approx((6, 0.5, 0.25))
    if reload:
        path = tf.train.Checkpoint(all=named_variables(normalizer, "n")).write(str(tmp_path / "n"))
        normalizer = Normalizer(1)
        tf.train.Checkpoint(all=named_variables(normalizer, "n")).read(path).assert_consumed()
    normalizer.update(np.ones((10, 1)))
    normalizer.update(np.ones((0, 1)))
    # 13 ones among 16 rows: p = 0.8125, and p(1 - p) = 0.152.
    assert statistics(normalizer) == pytest.approx((16, 0.8125, 0.8125 * 0.1875))


def test_output_is_standardized_and_clipped():
    normalizer = Normalizer(1)
    np.testing.assert_allclose(normalizer(np.float32([[2], [-9]])), [[2], [-5]])
    normalizer.update(np.array([[0.0], [2.0]]))
    # Mean 1, and variance 1 plus 1 / count.
    np.testing.assert_allclose(normalizer(np.float32([[4], [99]])), [[3 / 1.5**0.5], [5]], 1e-6)
    np.testing.assert_allclose(normalizer.read_moments(), [[1], [1.5**0.5]], 1e-6)


def test_a_small_spread_around_a_large_reading_survives():
    normalizer = Normalizer(1)
    for _ in range(50):
        normalizer.update(np.float32([[1799.5], [1800.5]]))
    assert statistics(normalizer) == pytest.approx((100, 1800, 0.25), rel=1e-9)


def test_count_passes_32_bits():
    normalizer = Normalizer(1)
    normalizer.count.value.assign(2**33)
    normalizer.update(np.ones((3, 1)))
    assert normalizer.count.numpy() == 2**33 + 3


def test_only_vectors_are_normalized_and_only_bytes_are_scaled():
    sensors = (CAMERA, EMPTY, VECTOR, ENTITIES)
    raw = random_observations(sensors, 50)
    preprocessor = Preprocessor(sensors, normalize=True)
    preprocessor.update(raw)
    image, empty, vector, entities = preprocessor(raw)
    np.testing.assert_allclose(image, raw[0] / 255, 1e-6)
    assert empty.shape == (50, 0)
    expected = (raw[2] - raw[2].mean(0)) / np.sqrt(raw[2].var(0) + 1 / 50)
    np.testing.assert_allclose(vector, expected, atol=1e-5)
    np.testing.assert_array_equal(entities, raw[3])
    np.testing.assert_array_equal(preprocessor([image, *raw[1:]])[0], image)


def test_with_fits_range_rare_readings_stay_distinct_and_a_constant_one_keeps_its_size():
    normalizer, rows = Normalizer(2, fits_range=True), np.zeros((10_000, 2))
    rows[:2, 0], rows[:, 1] = [2, 3], 7
    normalizer.update(rows)

    found = normalizer(np.float32([[2, 7], [3, 9]]))

    # The deviation is √(0.0013 + 1 / 10,000), so 2 and 3 lie 53.4 and 80.2 of them away.
    np.testing.assert_allclose(found, [[5 + 3 * 48.4 / 75.2, 0], [8, 2]], atol=1e-2)
    np.testing.assert_allclose(normalizer.read_moments(), normalizer.moments(), rtol=1e-6)


def test_with_fits_range_an_outlier_does_not_shrink_the_ordinary_readings():
    normalizer, rows = Normalizer(1, fits_range=True), np.tile([[-1.0], [1.0]], (50_000, 1))
    rows[0] = 30
    normalizer.update(rows)

    np.testing.assert_allclose(normalizer(np.float32([[1], [30]])), [[1], [8]], atol=1e-2)
