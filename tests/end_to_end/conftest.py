import pytest

from tests.support.model_server import ModelServer
from tests.support.processor import running_processor


@pytest.fixture
def model():
    with ModelServer(delay_s=0.2) as server:
        yield server


@pytest.fixture
def processor():
    with running_processor() as running:
        yield running
