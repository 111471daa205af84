import logging

import pytest


@pytest.fixture
def warned():
    """The warnings that kerasrl logs during the test."""
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("kerasrl").addHandler(handler)
    yield messages
    logging.getLogger("kerasrl").removeHandler(handler)
