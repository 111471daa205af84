"""What the command has imported by the time that it speaks, which sets how soon that is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kerasrl
from kerasrl.errors import ConfigError
from tests.unity.support import free_port

pytestmark = pytest.mark.slow

# Runs the command as far as its prompt or its end, and prints which slow packages it has loaded.
AS_FAR_AS_THE_PROMPT = """
import logging, os, sys
from kerasrl.cli.main import train_main

def leave(moment):
    print(moment, *{"tensorflow", "onnx", "gymnasium"} & set(sys.modules), flush=True)
    os._exit(0)

watch = logging.getLogger("kerasrl.unity.environment")
watch.addFilter(lambda record: "Press Play" not in record.msg or leave("prompt"))
leave(train_main(sys.argv[1:]))
"""
WITHOUT_OPTIONAL_PACKAGES = """
import sys
from kerasrl.system import backend
backend.skip_optional_packages()
backend.import_tensorflow()
print(*{"matplotlib", "scipy"} & set(sys.modules), end="")
import matplotlib
"""


def run_python(folder, code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(kerasrl.__file__).parents[1])}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_prompt_waits_for_no_slow_import(tmp_path):
    done = run_python(tmp_path, AS_FAR_AS_THE_PROMPT, "--base-port", free_port())
    assert done.stdout.splitlines()[-1] == "prompt"


def test_a_resume_with_another_network_is_refused_before_the_prompt(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store/format_1", tmp_path / "results/ppo")
    (tmp_path / "a.yaml").write_text("behaviors: {A: {network_settings: {hidden_units: 77}}}")

    done = run_python(
        tmp_path, AS_FAR_AS_THE_PROMPT, "a.yaml", "--resume", "--base-port", free_port()
    )

    assert done.stdout.splitlines()[-1] == str(ConfigError.exit_code)
    assert "'A' cannot be resumed" in done.stderr
    assert "now 77" in done.stderr


def test_keras_loads_without_its_optional_packages_which_stay_usable(tmp_path):
    assert run_python(tmp_path, WITHOUT_OPTIONAL_PACKAGES).stdout == ""
