import os

from kerasrl.cli import contestants
from kerasrl.cli.contestants import find_contestants
from kerasrl.store.finding import behavior_within


def test_a_model_that_was_written_beside_a_held_one_plays_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(contestants, "load_model", lambda _: None)
    run = tmp_path.resolve()
    (run / "A").mkdir()
    names = ["A/A-10.onnx", "A-best.onnx", "A-best.new.onnx", "A.onnx", "B.onnx"]
    for age, name in enumerate(names):
        (run / name).write_text(name)
        os.utime(run / name, (10**9 + age,) * 2)

    found = find_contestants([str(run)], checkpoints=True, behaviors=(), scratch=run)

    assert [x.model.name for x in found] == ["A-10.onnx", "A-best.new.onnx", "A.onnx"]
    assert [behavior_within(run, x.model) for x in found] == ["A"] * 3
