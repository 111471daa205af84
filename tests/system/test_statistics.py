import numpy as np
import pytest

from kerasrl.errors import ConfigError, UserCodeError
from kerasrl.settings import Plugin
from kerasrl.system.statistics import (
    MAX_HISTOGRAM_VALUES,
    Aggregation,
    Statistics,
    Summary,
    load_writer,
)

USER_WRITER = """
class Flaky:
    def __init__(self, run_path, *, name):
        self.path = run_path / name

    def write(self, summary):
        self.path.write_text(str(1 / summary.step))
"""


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [
        (Aggregation.MEAN, 3),
        (Aggregation.SUM, 9),
        (Aggregation.LATEST, 2),
        (Aggregation.HISTOGRAM, 3),
    ],
)
def test_values_become_one_and_are_then_forgotten(aggregation, expected):
    statistics = Statistics()
    statistics.add("x", 1.0, aggregation)
    statistics.add("x", np.array([6, 2, np.nan]), aggregation)
    statistics.add("empty", np.zeros(0), aggregation)

    summary = statistics.summarize("A", 10, 1.0, True)

    assert summary.scalars == {"x": expected}
    assert summary.deviations["x"] == pytest.approx(((4 + 9 + 1) / 3) ** 0.5)
    assert ("x" in summary.histograms) == (aggregation == Aggregation.HISTOGRAM)
    assert statistics.summarize("A", 20, 2.0, True).scalars == {}


def test_a_histogram_of_many_values_is_an_even_sample_with_an_exact_mean():
    statistics = Statistics()
    for values in np.arange(100_000).reshape(-1, 4000):
        statistics.add("x", values, Aggregation.HISTOGRAM)

    summary = statistics.summarize("A", 10, 1.0, True)

    assert summary.scalars["x"] == 49_999.5
    tenths = np.bincount(summary.histograms["x"].astype(int) // 10_000)
    assert tenths.sum() == MAX_HISTOGRAM_VALUES
    np.testing.assert_allclose(tenths, MAX_HISTOGRAM_VALUES / 10, rtol=0.15)


def test_a_users_writer_may_fail_at_its_start_but_never_ends_a_run(tmp_path, monkeypatch, caplog):
    (tmp_path / "flaky_writer.py").write_text(USER_WRITER)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserCodeError, match="'name'"):
        load_writer(Plugin(import_path="flaky_writer:Flaky"), tmp_path)
    with pytest.raises(ConfigError, match="no method write"):
        load_writer(Plugin(import_path="builtins:str"), tmp_path)

    writer = load_writer(Plugin(import_path="flaky_writer:Flaky", options={"name": "x"}), tmp_path)
    for step in (0, 0, 4):
        writer.write(Summary("A", step, 1.0, True, {}))
    writer.close()

    assert [record.levelname for record in caplog.records].count("ERROR") == 1
    assert "1 / summary.step" in caplog.text
    assert (tmp_path / "x").read_text() == "0.25"
