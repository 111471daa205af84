import pytest

from kerasrl import settings as s

FLAT = """\
default:
  trainer: ppo
  batch_size: 32
  beta: 1.0e-2
  learning_rate_schedule: constant
  max_steps: 5.0e4
  use_recurrent: false
  memory_size: 16
  sequence_length: 8
  summary_path: anywhere
Plain:
  hidden_units: 20
  gamma: 0.9
Remembering:
  trainer: sac
  use_recurrent: true
  reward_signals: {curiosity: {strength: 0.1}}
Student:
  trainer: offline_bc
  demo_path: expert.demo
  batches_per_epoch: 5
"""
LESSONS = """\
behaviors: {Jumper: {}}
curriculum:
  Jumper:
    measure: progress
    thresholds: [0.1, 0.5]
    parameters:
      height: [1, 2, 3]
      mass: [1, 1, 1]
parameter_randomization:
  resampling-interval: 5000
  mass: {sampler-type: multirange_uniform, intervals: [[1, 2]]}
"""


def test_the_flat_format(load, warnings):
    run = load(FLAT)
    assert run.default_settings is None
    assert run.behaviors == {
        "Plain": s.BehaviorSettings(
            hyperparameters=s.PPOSettings(
                batch_size=32,
                beta=0.01,
                learning_rate_schedule="constant",
                beta_schedule="linear",
                epsilon_schedule="linear",
            ),
            network_settings=s.NetworkSettings(hidden_units=20),
            reward_signals={"extrinsic": s.ExtrinsicSettings(gamma=0.9)},
            max_steps=50_000,
        ),
        "Remembering": s.BehaviorSettings(
            trainer_type="sac",
            hyperparameters=s.SACSettings(batch_size=32),
            network_settings=s.NetworkSettings(
                memory=s.MemorySettings(sequence_length=8, memory_size=16)
            ),
            reward_signals={"curiosity": s.CuriositySettings(strength=0.1)},
            max_steps=50_000,
        ),
        "Student": s.BehaviorSettings(
            trainer_type="bc",
            hyperparameters=s.BCSettings(batch_size=32, batches_per_epoch=5),
            demo_path="expert.demo",
            max_steps=50_000,
        ),
    }
    dropped, notice = warnings.messages
    assert "line 10: default.summary_path" in dropped
    assert "before ML-Agents 0.18" in notice


def test_flat_behaviors_under_the_behaviors_key(load):
    run = load("behaviors:\n  A: {trainer: sac, tau: 0.5}")
    assert run.behaviors["A"].hyperparameters == s.SACSettings(tau=0.5)


def test_a_default_alone_covers_every_behavior(load):
    assert load("default: {trainer: ppo, max_steps: 7}").for_behavior("Any").max_steps == 7


def test_old_curricula_and_samplers(load):
    height, mass = load(LESSONS).environment_parameters.values()
    assert [(lesson.name, lesson.value.value) for lesson in height.curriculum] == [
        ("Lesson0", 1),
        ("Lesson1", 2),
        ("Lesson2", 3),
    ]
    assert height.curriculum[1].completion_criteria == s.CompletionCriteria(
        behavior="Jumper",
        measure="progress",
        threshold=0.5,
        min_lesson_length=1,
        signal_smoothing=False,
    )
    assert mass.curriculum[0].value == s.MultiRangeUniformSampler(intervals=[[1, 2]])


@pytest.mark.parametrize(
    "content",
    [
        "Jumper: {thresholds: [1], parameters: {mass: [1, 2]}}",
        "resampling-interval: 9\nmass: {sampler-type: gaussian, mean: 2}",
    ],
)
def test_a_curriculum_or_sampler_file_alone(load, content):
    assert list(load(content).environment_parameters) == ["mass"]


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (FLAT.replace("1.0e-2", "0,01"), 4, "decimal point"),
        (FLAT.replace("trainer: sac", "trainer: dqn"), 15, "'dqn'"),
        (LESSONS.replace("1, 2, 3", "1, 2"), 7, "2 values for 2 thresholds"),
        (LESSONS.replace("0.5", "5"), 5, "from 0 to 1"),
    ],
    ids=range(4),
)
def test_faults_keep_their_lines(refusal, content, line, words):
    message = refusal(content)
    assert f"line {line}: " in message
    assert words in message
