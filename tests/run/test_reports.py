import json

from kerasrl.run.reports import Timers
from kerasrl.system.statistics import Summary


def test_timers_hold_totals_and_gauges(tmp_path):
    timers = Timers()
    timers.add("game", 2.0)
    timers.add("game", 1.0)
    for step, value in [(10, 4.0), (20, 1.0), (30, 2.0)]:
        timers.write(Summary("A", step, 0.0, True, {"a/b c": value}, sums={"a/b c": 7.0}))
    timers.save(tmp_path)

    root = json.loads((tmp_path / "timers.json").read_bytes())
    assert root["children"] == {"game": {"total": 3.0, "count": 2, "self": 3.0}}
    assert root["gauges"]["A.a.bc.mean"] == {"value": 2.0, "min": 1.0, "max": 4.0, "count": 3}
    assert root["gauges"]["A.a.bc.sum"]["value"] == 7.0
    assert root["gauges"]["A.Step.mean"]["value"] == 30


def test_the_table_names_the_bottleneck_which_is_never_the_start():
    timers = Timers()
    for name, seconds in [("acting", 1000), ("learning", 3000), ("starting", 6000)]:
        timers.add(name, seconds)

    _, *rows, verdict = timers.table().splitlines()

    assert [row.split()[::3] for row in rows] == [
        ["starting", "60%"],
        ["learning", "30%"],
        ["acting", "10%"],
    ]
    assert verdict.startswith("The bottleneck is learning.")
