import logging

import pytest


@pytest.fixture
def warned(caplog, monkeypatch):
    """Returns the warnings so far."""
    logger = logging.getLogger("kerasrl")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger.name)
    return lambda: [x.getMessage() for x in caplog.records if x.levelno == logging.WARNING]
