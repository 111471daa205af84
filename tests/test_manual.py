"""Holds the README and docs/ to the code. Nothing here trains."""

import argparse
import ast
import contextlib
import importlib
import io
import re
import runpy
import shlex
from pathlib import Path

import attrs
import pytest
import yaml

import kerasrl
from kerasrl import settings
from kerasrl.cli.flags import TRAINING_FLAGS, settings_from_args
from kerasrl.cli.main import COMMANDS, main
from kerasrl.settings.behaviors import BUILT_IN_DEFAULT, BUILT_IN_SIGNALS
from kerasrl.settings.parameters import SAMPLERS

ROOT = Path(__file__).resolve().parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
MANUAL = "\n".join(text for name, text in PAGES.items() if name.startswith("docs/"))
SETTINGS = PAGES["docs/settings.md"]
SECTIONS = dict(re.findall(r"^##+ ([^\n]+)\n(.*?)(?=^##|\Z)", SETTINGS, flags=re.M | re.S))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", flags=re.M | re.S)
CLASSES = {
    "Top level": [settings.RunSettings],
    "A behavior": [settings.BehaviorSettings],
    "Hyperparameters of ppo and poca": [settings.PPOSettings],
    "Hyperparameters of sac": [settings.SACSettings, settings.ReplaySettings],
    "Hyperparameters of auto": [settings.AutoSettings],
    "Hyperparameters of bc": [settings.BCSettings],
    "network_settings": [settings.NetworkSettings],
    "memory": [settings.MemorySettings],
    "reward_signals": [*BUILT_IN_SIGNALS.values(), settings.CustomSignalSettings],
    "behavioral_cloning": [settings.CloningSettings],
    "init_mapping": [settings.InitMapping],
    "self_play": [settings.SelfPlaySettings],
    "sampler_parameters": list(SAMPLERS.values()),
    "A lesson": [settings.Lesson],
    "completion_criteria": [settings.CompletionCriteria],
    "env_settings": [settings.EnvSettings],
    "An assignment of agents": [settings.AgentAssignment],
    "evaluation": [settings.EvaluationSettings],
    "engine_settings": [settings.EngineSettings],
    "checkpoint_settings": [settings.CheckpointSettings],
    "torch_settings": [settings.TorchSettings],
    "Plug-ins": [settings.Plugin],
}


def rows(heading):
    """Returns each setting in a section's table, with the cells after its name."""
    found = re.findall(r"^\| `([\w-]+)`[ *+]*\|(.*)\|$", SECTIONS[heading], flags=re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in found}


def test_every_class_has_a_table():
    exported = {
        x
        for name in settings.__all__
        if isinstance(x := getattr(settings, name), type) and attrs.has(x)
    }
    assert exported - {settings.Parameter} == {kind for kinds in CLASSES.values() for kind in kinds}


@pytest.mark.parametrize("heading", CLASSES)
def test_every_setting_is_listed_with_its_default(heading):
    table = rows(heading)
    fields = [(kind, field) for kind in CLASSES[heading] for field in attrs.fields(kind)]
    assert table.keys() == {field.name for _, field in fields}
    for kind, field in fields:
        cell = table[field.name][0]
        default = field.metadata.get(BUILT_IN_DEFAULT, field.default)
        if default is attrs.NOTHING:
            assert cell == "required"
        elif not isinstance(default, attrs.Factory):
            own = re.search(r"for `rnd` (\S+)", cell) if kind is settings.RNDSettings else None
            documented = yaml.safe_load(own[1] if own else cell.split("`")[1])
            assert field.converter(documented) == default, field.name


def test_every_flag_is_listed_beside_its_setting():
    flags = [flag for group in TRAINING_FLAGS.values() for flag in group]
    for flag in flags:
        section, _, key = flag.key.partition(".")
        if section in SECTIONS:
            assert rows(section)[key][1] == f"`{flag.name}`"
        else:
            assert flag.name in rows("Other flags")
    names = {flag.name for flag in flags} | {
        "--help",
        "--set",
        "--trust",
        "--torch",
        "--tensorflow",
    }
    assert set(re.findall(r"`(--[\w-]+)`", SETTINGS)) == names


def blocks(language):
    """Returns each block of code in this language, as a test case named after its page."""
    return [
        pytest.param(code, id=name)
        for name, text in PAGES.items()
        for kind, code in FENCE.findall(text)
        if kind == language
    ]


def commands(*starts):
    """Returns the words of each shown command that starts in one of these ways."""
    lines = [line for case in blocks("sh") for line in case.values[0].splitlines()]
    return [
        pytest.param(shlex.split(line, comments=True), id=line.partition(" #")[0].strip())
        for line in dict.fromkeys(lines)
        if line.startswith(starts)
    ]


class Parsed(Exception):
    """Ends a command as soon as its arguments have been parsed."""


@pytest.fixture
def parse(monkeypatch):
    """Returns what a command's own parser makes of its words. The command does not run."""

    def stop(args):
        raise Parsed(args)

    def parse_words(words):
        arguments = ["train", *words[1:]] if words[0] == "kerasrl-train" else words[1:]
        monkeypatch.setattr(f"kerasrl.cli.{arguments[0]}.run", stop)
        with pytest.raises(Parsed) as parsed:
            main(arguments)
        return parsed.value.args[0]

    monkeypatch.setattr("kerasrl.cli.main.show_logs", lambda _: None)
    monkeypatch.setattr("kerasrl.cli.main.skip_optional_packages", lambda: None)
    return parse_words


@pytest.mark.parametrize("words", commands("kerasrl ", "kerasrl-train "))
def test_a_shown_command_parses_and_its_settings_load(words, parse, tmp_path, monkeypatch):
    args = parse(words)
    if words[0] != "kerasrl-train":
        return
    monkeypatch.chdir(tmp_path)
    if args.config and args.config.startswith(("config/", "examples/")):
        args.config = str(ROOT / args.config)
    elif args.config:  # The reader's own file.
        Path(args.config).write_text("default_settings: {max_steps: 1000}", encoding="utf-8")

    assert settings_from_args(args).checkpoint_settings.run_id == (args.run_id or "ppo")


@pytest.mark.parametrize("words", commands("python scripts/benchmark.py "))
def test_a_shown_benchmark_parses(words, monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def stop_after_the_commands_own(parser, *arguments):
        args = parse_args(parser, *arguments)
        if parser.prog.endswith(f" {words[2]}"):
            raise Parsed(args)
        return args

    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop_after_the_commands_own)
    with pytest.raises(Parsed):
        runpy.run_path(str(ROOT / words[1]))["main"](words[2:])


@pytest.mark.parametrize("words", commands("python ", ".venv/bin/python "))
def test_a_shown_script_exists(words):
    assert (ROOT / words[1]).is_file()


@pytest.mark.parametrize("command", [*COMMANDS, "demo info", "demo record"])
def test_every_flag_of_a_command_is_in_the_manual(command, parse):
    with contextlib.redirect_stdout(io.StringIO()) as shown, pytest.raises(SystemExit):
        parse(["kerasrl", *command.split(), "--help"])

    flag = r"--[a-z][\w-]*"
    usage = shown.getvalue().partition("\n\n")[0]
    assert set(re.findall(flag, usage)) <= set(re.findall(flag, MANUAL))


@pytest.mark.parametrize("example", blocks("yaml"))
def test_a_shown_configuration_loads(example, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(example, encoding="utf-8")

    assert settings.load_settings(path) != settings.RunSettings()


def documented(module):
    """Returns a module's names in the table of public names."""
    found = re.findall(rf"^\| `{re.escape(module)}` \| (.*?) \|", PAGES["docs/python.md"], re.M)
    return set(re.findall(r"`(\w+)`", " ".join(found)))


def test_the_public_names_are_the_documented_ones():
    classes = {name for name in settings.__all__ if attrs.has(getattr(settings, name))}

    assert documented("kerasrl") == set(kerasrl.__all__) - {"settings", "unity"}
    assert documented("kerasrl.settings") == classes | {"load_settings", "dump_settings"}
    for module in ("kerasrl.unity", "kerasrl.learners", "kerasrl.models"):
        assert documented(module) == set(importlib.import_module(module).__all__)


def test_examples_and_shown_programs_import_only_public_names():
    programs = [path.read_text(encoding="utf-8") for path in ROOT.glob("examples/*.py")]
    programs += [case.values[0] for case in blocks("python")]

    for node in (node for program in programs for node in ast.walk(ast.parse(program))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kerasrl"):
            assert {alias.name for alias in node.names} <= documented(node.module), node.module


def test_every_released_name_is_still_documented():
    facts = (ROOT / "tests/release/surface.txt").read_text(encoding="utf-8")
    names = re.findall(r"^kerasrl\.([\w.]+)(?:\((\w+)\))?", facts, re.M)
    words = {word for path, argument in names for word in [*path.split("."), argument] if word}

    assert words - set(re.findall(r"\w+", MANUAL)) <= {"__init__", "__enter__", "__exit__"}


def anchors(path):
    """Returns the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, source):
    target, _, anchor = link.partition("#")
    path = source.parent / target if target else source
    return path.exists() and (not anchor or anchor in anchors(path))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", PAGES[page]))

    assert [link for link in links if not leads_somewhere(link, ROOT / page)] == []


def test_the_readme_lists_every_page():
    assert PAGES.keys() - set(re.findall(r"\]\(([^)#]+)", PAGES["README.md"])) == {"README.md"}


@pytest.mark.parametrize("folder", ["kerasrl", "scripts", "examples", "config", "tests"])
def test_every_page_that_the_source_names_exists(folder):
    paths = [x for x in (ROOT / folder).rglob("*") if x.suffix in (".py", ".yaml", ".md")]
    links = [
        (path.name, link)
        for path in paths
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text(encoding="utf-8"))
    ]

    assert [x for x in links if not leads_somewhere(x[1], ROOT / "README.md")] == []


def test_every_source_file_that_the_manual_names_exists():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", MANUAL)

    assert [x for x in paths if not any((at / x).exists() for at in (ROOT, ROOT / "kerasrl"))] == []


def test_every_quoted_message_is_one_that_kerasrl_prints():
    trees = (ast.parse(x.read_text(encoding="utf-8")) for x in ROOT.glob("kerasrl/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    tables = re.findall(r"^\| Message \|.*?\n\n", PAGES["docs/troubleshooting.md"], re.M | re.S)
    cells = re.findall(r"^\|(.*?)\|", "".join(tables), re.M)
    quoted = re.findall(r"`([^`]+)`", " ".join(cells))

    assert quoted
    assert [words for words in quoted if words not in strings] == []
