"""The project's own tests, as far as they touch files, signals and processes."""

from windows_check.bench import Bench
from windows_check.wine import PROJECT, windows_path

TESTS = [
    "export/test_exporter.py",
    "export/test_versions.py",
    "reliability/test_paths.py",
    "reliability/test_signals.py",
    "rollout/test_pools.py",
    "run/test_publishing.py",
    "store",
    "system/test_backend.py",
    "system/test_console.py",
    "system/test_dll_failures.py",
    "system/test_files.py",
    "system/test_held_models.py",
    "system/test_scratch.py",
    "system/test_stopping.py",
    "unity/test_executable.py",
    "unity/test_player.py",
    "unity/test_ports.py",
    "unity/test_server.py",
]
# Wine completes a large overlapped send in part, on which any grpcio program aborts.
LEFT_OUT = "tests/unity/test_server.py::test_messages_of_every_size_come_back"


def check_tests(bench: Bench) -> None:
    """the tests of files, signals and processes"""
    bench.wine.enable_long_paths(True)  # Some use very long names.
    # Wine's cmd.exe cannot read a batch file that names a Python beyond ASCII.
    pytest = [windows_path(bench.wine.python), "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    pytest += ["--deselect", LEFT_OUT]
    with bench.started("pytest", [*pytest, *(f"tests/{x}" for x in TESTS)], cwd=PROJECT) as command:
        code = command.finish()
    summary = command.output.rpartition("\n")[2].partition(" in ")[0].strip("= ")
    has_passed = code == 0 and " passed" in summary  # Under Wine, a killed program's code is 0.
    bench.check("The tests of files, signals and processes", has_passed, summary)
