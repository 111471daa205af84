"""A changed scene's readings are held against those that the old run saw."""

import logging
import textwrap

import attrs
import numpy as np
import pytest
import yaml

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.networks.growth.labels import MappingNeeded
from kerasrl.networks.growth.matching import match_scene
from kerasrl.networks.growth.readings import ReadingCheck, ReadingRecord
from kerasrl.settings import behavior_from_dict
from tests.data.tables import Segment, make_table
from tests.run.contests import episodes

N, ROWS = None, 1001
PPO = behavior_from_dict({})


def spec_of(rows):
    return BehaviorSpec((SensorSpec("eyes", rows.shape[1:]),), ActionSpec(1))


def steps_of(rows):
    table = make_table([Segment(ROWS - 1)], spec_of(rows))
    return attrs.evolve(table, rows=attrs.evolve(table.rows, observations=(rows,)))


def record_of(rows):
    record = ReadingRecord(spec_of(rows))
    record.add(steps_of(rows))
    return record


def check(old, new, settings=PPO, record=None, rewards=None):
    match = match_scene(spec_of(new), spec_of(old), settings.init_mapping)
    checking = ReadingCheck("A", match, settings, record or record_of(old), 0.8)
    assert checking.add(steps_of(new), rewards)
    return match.readings[0]


def answer(old, new, record=None):
    """The match that the question suggests, which must then pass."""
    with pytest.raises(MappingNeeded) as asked:
        check(old, new, record=record)
    pasted = yaml.safe_load(textwrap.dedent(str(asked.value).split("\n", 1)[1]))
    return check(old, new, behavior_from_dict(pasted), record)


def vector(kinds, seed=0):
    """A place, a speed, a flag or a zero for each letter."""
    rng = np.random.default_rng(seed)
    draws = {
        "p": lambda: rng.uniform(-20, 20, ROWS),
        "s": lambda: rng.uniform(-1, 1, ROWS),
        "f": lambda: rng.integers(2, size=ROWS),
        "0": lambda: np.zeros(ROWS),
    }
    return np.stack([draws[kind]() for kind in kinds], axis=1, dtype=np.float32)


def rays(count, tags):
    """Each ray hits the first tag three times in ten."""
    rng = np.random.default_rng(count * tags)
    readings, hits = np.zeros((ROWS, count, tags + 2), np.float32), rng.random((ROWS, count)) < 0.3
    readings[..., 0], readings[..., -2] = hits, ~hits
    readings[..., -1] = np.where(hits, rng.random(hits.shape), 1)
    return readings.reshape(ROWS, -1)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param("psf", "pfsf", (0, N, 1, 2), id="put in the middle"),
        pytest.param("spf", "sf", (0, 2), id="taken from the middle"),
        pytest.param("sf", "fs", (1, 0), id="swapped"),
        pytest.param("f0", "0f", (N, 0), id="moved to a spare place"),
    ],
)
def test_readings_that_have_moved_stop_the_run_with_their_mapping(old, new, expected):
    assert answer(vector(old), vector(new, seed=1)) == expected


@pytest.mark.parametrize(("old", "new"), [("psf", "psfp"), ("psf", "ps"), ("s0", "sp"), ("p", "s")])
@pytest.mark.parametrize("seed", range(1, 4))
def test_readings_that_may_be_where_they_were_pass(old, new, seed, caplog):
    check(vector(old), vector(new, seed))
    assert not caplog.text


def test_a_larger_level_in_the_same_scene_trains_on_with_a_warning(caplog):
    check(vector("s"), vector("p"))
    assert "Expect its reward to fall" in caplog.text


def test_a_flag_that_has_become_a_measure_stops_the_run_though_no_size_has_changed():
    assert answer(vector("sf"), vector("ss")) == (0, 1)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_rays_are_known_by_their_readings_whatever_their_name(is_recorded):
    old = rays(7, 2)
    record = None if is_recorded else ReadingRecord.of_checkpoint(spec_of(old), PPO, {}, {})
    assert answer(old, rays(7, 3), record)[:10] == (0, 1, N, 2, 3, 4, 5, N, 6, 7)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        # Ahead, then ±1/3, ±2/3 and ±1 of the widest angle: among sixths, every second pair.
        (7, 13, (0, N, N, 1, 2, N, N, 3, 4, N, N, 5, 6)),
        (13, 7, (0, 3, 4, 7, 8, 11, 12)),
        (3, 7, (0, N, N, N, N, 1, 2)),
    ],
)
def test_other_rays_map_by_the_nearest_angle(old, new, expected):
    firsts = answer(rays(old, 2), rays(new, 2))[::4]
    assert tuple(N if x is None else x // 4 for x in firsts) == expected


def test_a_normalizer_stands_in_for_a_record():
    old, statistics = vector("s0"), {"count": 10**4, "missed": 0}
    statistics |= {"mean": np.array([0, 7.0]), "variance": np.array([1 / 3, 0])}
    variables = {f"policy/preprocessor/normalizer_0/{key}": x for key, x in statistics.items()}
    record = ReadingRecord.of_checkpoint(spec_of(old), PPO, {}, variables)

    assert record.constants(PPO.network_settings) == {(0, 1): 7}
    assert answer(old, vector("pss"), record)[0] is None


def test_only_a_record_of_all_the_training_shows_that_a_reading_never_varied():
    rows = vector("s0")
    resumed = ReadingRecord.of_checkpoint(spec_of(rows), PPO, {}, {})
    resumed.add(steps_of(rows))
    stored = ReadingRecord.of_checkpoint(spec_of(rows), PPO, record_of(rows).arrays(), {})

    assert resumed.constants(PPO.network_settings) == {}
    assert stored.constants(PPO.network_settings) == {(0, 1): 0}


@pytest.mark.parametrize(("reward", "level"), [(0.8, logging.INFO), (0.3, logging.WARNING)])
def test_how_it_plays_is_measured(caplog, reward, level):
    caplog.set_level(logging.INFO)
    played = episodes([reward - 0.1, reward + 0.1] * 50, lengths=np.full(100, 10))
    check(vector("s"), vector("ss"), rewards=played)
    # A deviation of 0.1 over 100 episodes gives a standard error of 0.01.
    assert f"earns {reward:.3f} ± 0.020 over 100 episodes" in caplog.records[-1].message
    assert caplog.records[-1].levelno == level
