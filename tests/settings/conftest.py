import logging

import pytest

from kerasrl.errors import ConfigError
from kerasrl.settings import load_settings


@pytest.fixture
def load(tmp_path):
    """Loads text or bytes as the file config.yaml."""

    def load_content(content, *arguments, **options):
        path = tmp_path / "config.yaml"
        path.write_bytes(content.encode("utf-8") if isinstance(content, str) else content)
        return load_settings(path, *arguments, **options)

    return load_content


@pytest.fixture
def refusal(load):
    """The message with which some content is refused."""

    def message(content):
        with pytest.raises(ConfigError) as raised:
            load(content)
        return str(raised.value)

    return message


@pytest.fixture
def warnings(caplog, monkeypatch):
    """The log, also after a command in this process has taken over kerasrl's logger."""
    logger = logging.getLogger("kerasrl.settings")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    return caplog
