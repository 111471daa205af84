import pickle
import re
import sys

import pytest

from kerasrl.errors import ConfigError, UntrustedCodeError, UserCodeError
from kerasrl.system import plugins
from kerasrl.system.plugins import load_module, load_object, require_trusted, trust, user_code

MODULES = {
    "my_plugin": "class Outer:\n    answer = 42\n\ndef divide():\n    return 1 / 0\n",
    "my_needy_plugin": "import my_needy\n",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    for name, source in MODULES.items():
        (tmp_path / f"{name}.py").write_text(source, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    for name in MODULES:
        sys.modules.pop(name, None)


def test_a_nested_name_is_found_in_the_working_directory():
    assert load_object("my_plugin:Outer.answer", setting="here") == 42


@pytest.mark.parametrize(
    ("import_path", "message"),
    [
        ("my_plugin", "Write 'module:Name'"),
        ("my_plugin:Outer.question", "has no 'Outer.question'"),
        ("my_plugn:Outer", "no module 'my_plugn'. Install it"),
        ("my_package.inner:Outer", "no module 'my_package.inner'. Install it"),
        ("my_plugin.py:Outer", "no module 'my_plugin.py'. Name a module as `import` does"),
        (".my_plugin:Outer", "Name a module as `import` does"),
        ("./my_plugin:Outer", "Name a module as `import` does"),
        ("code\\my_plugin:Outer", "Name a module as `import` does"),
    ],
)
def test_a_wrong_import_path_is_a_mistake_in_the_settings(import_path, message):
    with pytest.raises(ConfigError, match=f"^here: .*{message}"):
        load_object(import_path, setting="here")


def test_a_module_that_lacks_a_package_is_not_called_missing():
    with pytest.raises(UserCodeError, match=r"(?s)my_needy_plugin\.py.*No module named 'my_needy'"):
        load_module("my_needy_plugin", setting="here")


def test_the_users_traceback_survives_pickling_and_has_no_frame_of_ours():
    divide = load_object("my_plugin:divide", setting="here")
    with pytest.raises(UserCodeError) as caught, user_code("Dividing"):
        divide()
    text = str(pickle.loads(pickle.dumps(caught.value)))
    assert text.startswith("Dividing failed:\n")
    assert 'my_plugin.py", line 5, in divide' in text
    assert "in user_code" not in text


@pytest.mark.parametrize("error", [ConfigError("ours"), KeyboardInterrupt()])
def test_our_errors_and_interrupts_pass_unchanged(error):
    with pytest.raises(type(error)) as caught, user_code("Anything"):
        raise error
    assert caught.value is error


@pytest.mark.parametrize(
    "stored",
    [
        {"trainer_type": "theirs:Code"},
        {"behaviors": {"options": {"network_settings": {"encoders": {"eye": "theirs:Code"}}}}},
        {"reward_signals": {"new": {"import_path": "theirs:Code", "options": {"url": "a:b"}}}},
        {"env_settings": {"wrappers": ["gymnasium.wrappers:TimeLimit", "theirs:Code"]}},
        {"env_settings": {"side_channels": [{"import_path": "theirs:Code"}]}},
        {"env_settings": {"env_path": "theirs:Code"}},
        {"stats_writers": ["theirs:Code"], "env_settings": {"env_path": "gym:CartPole-v1"}},
    ],
)
def test_stored_settings_name_code_only_once_it_is_trusted(stored, monkeypatch):
    monkeypatch.setattr(plugins, "_trusted", {"theirs:Other"})
    with pytest.raises(UntrustedCodeError, match="add --trust theirs:Code, or"):
        require_trusted(stored, "The run")
    trust("theirs:Code")
    require_trusted(stored, "The run")


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("gymnasium.wrappers:RecordVideo", "gymnasium.wrappers:RecordVideo"),
        ("gymnasium.wrappers:importlib.import_module", "gymnasium.wrappers:importlib"),
        ("gymnasium.wrappers.utils:Any", "gymnasium.wrappers.utils:Any"),
        (r"C:\My Builds\Game (2).exe", r'"C:\My Builds\Game (2).exe"'),
        ("a:b; touch marker", "NAME"),
        ("a:$(touch marker)", "NAME"),
        ("a:b\\", "NAME"),
    ],
)
def test_only_harmless_wrappers_pass_and_a_remedy_is_safe_to_paste(name, remedy):
    with pytest.raises(UntrustedCodeError, match=re.escape(f"add --trust {remedy}")):
        require_trusted({"wrappers": [name]}, "The run")


@pytest.mark.parametrize(
    "stored",
    [
        {"trainer_type": "gym:Code"},  # It would import a gym.py that came with the run.
        {"wrappers": ["gym:Code"]},
        {"network_settings": {"encoders": {"env_path": "gym:Code"}}},
        {"env_path": "gymnasium.wrappers:TimeLimit"},  # It would start a program of that name.
    ],
)
def test_a_harmless_name_is_harmless_only_in_its_own_place(stored):
    with pytest.raises(UntrustedCodeError):
        require_trusted(stored, "The run")
