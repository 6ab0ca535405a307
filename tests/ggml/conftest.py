"""Daemons, and small models with random weights."""

import pytest
import small_models
from places import BUILD
from service import serve


@pytest.fixture
def ctl():
    with serve(BUILD) as service:
        yield service


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return small_models.write(tmp_path_factory.mktemp("dense") / "dense.gguf", experts=0)


@pytest.fixture(scope="session")
def mixture(tmp_path_factory):
    return small_models.write(tmp_path_factory.mktemp("mixture") / "mixture.gguf", experts=4)
