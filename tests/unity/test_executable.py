import pytest

from kerasrl.errors import ConfigError
from kerasrl.unity.player import find_executable


def lay_out(folder, files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("platform", "typed", "wanted", "others"),
    [
        ("linux", "Game", "Game.x86_64", ["Game.x86", "Game"]),
        ("linux", "Game.exe ", "Game.x86_64", ["Game.exe"]),
        ("linux", "Game.x86", "Game.x86", ["Game.x86_64"]),
        ("linux", "my.apps/[v1].2", "my.apps/[v1].2.x86_64", []),
        ("linux", "Builds\\Game", "Builds/Game.x86_64", []),
        ("linux", "Build", "Build/Game.x86_64", ["Build/UnityPlayer.so"]),
        ("linux", "start.sh", "start.sh", []),
        ("darwin", "Game.app", "Game.app/Contents/MacOS/Game", ["Game.app/Contents/MacOS/A"]),
        ("darwin", "Game", "Game.app/Contents/MacOS/Z", ["Game.app/Contents/MacOS/.DS_Store"]),
        ("win32", "Game", "Game.exe", []),
        ("win32", "Build", "Build/Zoo.exe", ["Build/UnityCrashHandler64.exe"]),
    ],
)
def test_the_player_is_found(tmp_path, platform, typed, wanted, others):
    lay_out(tmp_path, [wanted, *others])
    assert find_executable(f"{tmp_path}/{typed}", platform=platform) == tmp_path / wanted


@pytest.mark.parametrize(
    ("files", "message"), [([], "no Unity player at"), (["Game.exe"], "built for Windows")]
)
def test_a_missing_player_is_explained(tmp_path, files, message):
    lay_out(tmp_path, files)
    with pytest.raises(ConfigError, match=message):
        find_executable(str(tmp_path / "Game"), platform="linux")
