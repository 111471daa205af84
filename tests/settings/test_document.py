"""Files as people and their editors write them."""

import codecs
import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl import settings as s
from kerasrl.errors import ConfigError
from kerasrl.settings.document import parse_document
from tests.settings.test_loading import EVERYTHING
from tests.settings.test_old_formats import FLAT, LESSONS

WIDE_ENCODINGS = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", *WIDE_ENCODINGS]
CONFIG = """\
behaviors:
  Café:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      lambd: 0.9
    network_settings:
      normalize: false
      memory: null
    reward_signals:
      extrinsic:
        gamma: 0.5
    max_steps: 5000000
"""
MEANT = s.RunSettings(
    behaviors={
        "Café": s.BehaviorSettings(
            hyperparameters=s.PPOSettings(batch_size=64, lambd=0.9),
            reward_signals={"extrinsic": s.ExtrinsicSettings(gamma=0.5)},
            max_steps=5_000_000,
        )
    }
)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings(load, encoding, newline):
    assert load(CONFIG.replace("\n", newline).encode(encoding)) == MEANT


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_one_accented_letter_in_a_short_file(encoding):
    """Libraries that guess by statistics misread some of these."""
    for letter in bytes(range(0xC0, 0x100)).decode("cp1252") + "€Šœ":
        assert parse_document(f"a: {letter}".encode(encoding), "short") == {"a": letter}


@pytest.mark.parametrize(
    "start",
    [
        codecs.BOM_UTF8,
        "# エージェント\n".encode("cp932"),
        "# Źródło\n".encode("cp1250"),
        b"# \x1b\n",
    ],
)
def test_a_mark_or_comment_in_another_encoding_does_no_harm(load, start):
    assert load(start + b"behaviors: {Walker: {}}").behaviors.keys() == {"Walker"}


@pytest.mark.parametrize("start", [codecs.BOM_UTF8, "# “pasted”\n".encode()])
def test_the_code_page_after_a_start_in_utf8(load, start):
    assert load(start + CONFIG.encode("cp1252")) == MEANT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("5000000", new) for new in ("5e6", "5.0E+6", "5_000_000", '"5000000"', "5000000.0")),
        *(("64", new) for new in ("6.4e1", "064", "+64", "!!int 64", "64\u00a0")),
        *(("false", new) for new in ('"false"', "False", "no", "OFF", "0")),
        *(("null", new) for new in ("None", "none", "~", "")),
        *(("ppo", new) for new in ("PPO", "'Ppo'", "“ppo”")),
        ("0.9", ".9  # comment \x9d"),
        ("  ", "\u00a0\u00a0"),
        (": ", ":\u00a0"),
        ("    max_steps", "\t\n\t# comment\n    max_steps"),
        ("behaviors:", "```yaml\nbehaviors:"),
        ("ppo", "ｐｐｏ"),
        ("64", "６４"),
        ("behaviors:", "---\nbehaviors:"),
        ("5000000\n", "5000000\n---\n"),
        ("batch_size: 64", "<<: [{batch_size: 64, lambd: 0.1}, {batch_size: 1}]"),
    ],
)
def test_other_spellings(load, old, new):
    assert load(CONFIG.replace(old, new)) == MEANT


def test_anchors_and_merge_keys(load):
    run = load("behaviors:\n  A: &a {max_steps: 1, time_horizon: 2}\n  B: {max_steps: 3, <<: *a}")
    assert run.behaviors["B"] == s.BehaviorSettings(max_steps=3, time_horizon=2)


def test_an_anchor_can_be_defined_again():
    data = parse_document(b"{a: &x p, b: &x [*x, q], c: *x}", "anchors")
    assert data == {"a": "p", "b": ["p", "q"], "c": ["p", "q"]}


def test_merged_keys_come_first_and_in_order():
    data = parse_document(b"{d: own, <<: [{a: first, d: first}, {b: second, a: second}]}", "merge")
    assert list(data.items()) == [("a", "first"), ("b", "second"), ("d", "own")]


@pytest.mark.parametrize("name", ["007", "1.10", "On", "2024-01-01", "1:30", "1e3"])
def test_names_stay_as_typed(load, name):
    run = load(f"behaviors:\n  {name}: {{}}\ncheckpoint_settings:\n  run_id: {name}")
    assert (*run.behaviors, run.checkpoint_settings.run_id) == (name, name)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"C:\new\test.exe", r"C:\new\test.exe"),
        (r'"C:\new\test.exe"', r"C:\new\test.exe"),
        (r'"C:\Users\me\"', "C:\\Users\\me\\"),
        (r'"C:\\new\\test.exe"', r"C:\new\test.exe"),
        (r'"\\server\game"', r"\\server\game"),
        (r'"caf\xE9\\game"', r"café\game"),
    ],
)
def test_backslash_paths(load, written, meant):
    assert load(f"env_settings:\n  env_path: {written}\n").env_settings.env_path == meant


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("      lambd", "\tlambd", 6, "Replace each tab"),
        ("    hyperp", "  \thyperp", 4, "Replace each tab"),
        ("lambd: 0.9", "batch_size: 32", 6, "duplicate of the key on line 5"),
        ("      lambd", "<<<<<<< HEAD\n      lambd", 6, "conflict marker"),
        ("0.9", "0,9", 6, "as in 0.9"),
        ("batch_size: 64\n      lambd: 0.9", "{lambd: 0,9}", 5, "decimal point"),
        ("5000000", "5,000,000", 13, "as in 5000000"),
        ("5000000", "500.000", 13, "as in 500000"),
        ("5000000", "5M", 13, "Write a number"),
        ("5000000", "1e999999999", 13, "too large"),
        ("5000000", "", 13, "max_steps is empty"),
        ("0.9", ".nan", 6, "Write a number"),
        ("lambd: 0.9", "learning_rate: -1", 6, "is -1.0, which is out of range. Write a value of"),
        ("lambd", "lamda", 6, "Rename it to 'lambd'"),
        ("lambd", "tau", 6, "belongs to trainer_type sac"),
        ("lambd", "hidden_units", 6, "belongs under behaviors.Café.network_settings"),
        ("max_steps", "batch_size", 13, "belongs under behaviors.Café.hyperparameters"),
        ("    max_steps", "  max_steps", 13, "belongs under behaviors.<name>"),
        ("    max_steps", "max_steps", 13, "belongs under behaviors.<name>"),
        ("    max_steps", "      max_steps", 13, "belongs under behaviors.Café. Move"),
        ("    max_steps", "   max_steps", 13, "indentation"),
        ("      lambd", "        lambd", 6, "indented under line 5"),
        ("behaviors", "behaviours", 1, "Rename it to 'behaviors'"),
        ("extrinsic", "curiousity", 11, "Rename it to 'curiosity'"),
        ("extrinsic", "gail", 11, "gail.demo_path is missing"),
        ("        gamma: 0.5\n", "", 11, "{} for the defaults"),
        ("    trainer_type: ppo\n", "", 3, "Add trainer_type"),
        ("trainer_type", "trainer", 3, "Rename it to 'trainer_type'"),
        ("ppo", "dqn", 3, "ppo, sac, poca, bc"),
        ("false", "flase", 8, "true or false"),
        ("batch_size: 64", "batch_size:64", 5, "space after it"),
        ("lambd: 0.9", "lambd = 0.9", 6, "colon"),
        ("lambd: 0.9", "lambd: 0.9 beta: 1", 6, "second colon"),
        ("ppo", '"ppo', 3, "never closes"),
        ("0.9", "[0.9", 6, "bracket"),
        ("0.9", "*rate", 6, "Define &rate"),
        ("0.9", "!!python/object/apply:print [1]", 6, "tag"),
        ("0.9", "0.9\x00", 6, "control character"),
        ("5000000\n", "5000000\n---\ndebug: true", 15, "second document"),
        ("memory: null", "memory: {sequence_length: 65}", 9, "raise hyperparameters.batch_size"),
    ],
)
def test_each_fault_gets_its_line_and_a_remedy(refusal, old, new, line, words):
    message = refusal(CONFIG.replace(old, new))
    assert f"config.yaml, line {line}: " in message
    assert words in message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "content is empty"),
        ("- a", "content is a list"),
        (codecs.BOM_UTF16_LE + b"a", "UTF-8"),
        ("#" * (2**20 + 1), "1 MiB"),
        ("a: " + "[" * 100_000, "32 levels"),
        (
            "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
            "32 levels",
        ),
        ("a: &a [*a]", "refers to nothing"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
            "200,000 values",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]", "characters"),
        ("behaviors:\n" + "".join(f"  b{n}: {{}}\n" for n in range(257)), "limit is 256"),
        (
            f"default_settings: [{'1, ' * 1000}]\nbehaviors:\n"
            + "".join(f"  b{n}: {{}}\n" for n in range(250)),
            "copied into each behavior",
        ),
        (f"env_settings: {{seed: {'1' * 500_000}x}}", "Write a number"),
    ],
    ids=range(12),
)
def test_what_is_no_configuration_or_passes_a_limit(refusal, content, words):
    assert words in refusal(content)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(ConfigError, match="no such file"):
        s.load_settings(tmp_path / "absent.yaml")
    with pytest.raises(ConfigError, match="folder"):
        s.load_settings(tmp_path)


SAMPLES = [CONFIG, EVERYTHING, FLAT, LESSONS]


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.data())
def test_altered_bytes_give_settings_or_our_error(load, sample, data):
    content = sample.encode()
    start = data.draw(st.integers(0, len(content)))
    length = data.draw(st.sampled_from([0, 1, 5, len(content)]))
    inserted = data.draw(st.binary(max_size=3) | st.text("\n\t :-[]{}&*!|>'\"#%?,").map(str.encode))
    with contextlib.suppress(ConfigError):
        load(content[:start] + inserted + content[start + length :])


def slots(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from slots(data[key])


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
def test_a_value_of_the_wrong_kind_anywhere_gives_settings_or_our_error(sample):
    data = yaml.safe_load(sample)
    for section, key in list(slots(data)):
        right = section[key]
        for section[key] in (None, "None", -1, "x", [], [[1]], {}, {1: {}}):
            with contextlib.suppress(ConfigError):
                s.load_settings(data)
        section[key] = right


@pytest.mark.slow
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_text_survives_printing(text):
    run = s.RunSettings(
        behaviors={text: s.BehaviorSettings()},
        env_settings=s.EnvSettings(env_args=[text], env_kwargs={text: text}),
    )
    assert s.load_settings(parse_document(s.dump_settings(run).encode(), "printed")) == run
