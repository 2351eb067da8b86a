import os

import pytest
import torch
from hypothesis import settings

from mexmi_lab import prepare
from mexmi_lab.preparation.truth import Truth
from shared.datasets.pool import Pool
from shared.models.bundle import Bundle
from tests.support import forks
from tests.support.census import prepare_census
from tests.support.postgres import Postgres
from tests.support.processes import Server
from tests.support.scenarios import TINY
from tests.support.topics import save_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # As in the child processes, so that their figures equal ours.


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")


def pytest_collection(session):
    os.environ["OMP_NUM_THREADS"] = "1"
    if "PYTEST_XDIST_WORKER" in os.environ or not session.config.getoption("numprocesses"):
        forks.warm_up()


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Not allowed to skip: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def tiny_scenario(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario") / "tiny.toml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def prepared(tiny_scenario, tmp_path_factory):
    """The tiny scenario's three folders. Tests copy them before changing anything."""
    folder = tmp_path_factory.mktemp("prepared")
    prepare(tiny_scenario, folder)
    return folder


@pytest.fixture(scope="session")
def victim(prepared):
    return Bundle(prepared / "victim")


@pytest.fixture(scope="session")
def pool(prepared):
    return Pool.read(prepared / "pool")


@pytest.fixture(scope="session")
def truth(prepared):
    return Truth.read(prepared / "truth")


@pytest.fixture(scope="session")
def digits(truth):
    """3,100 distinct digits that the victim has not seen."""
    return truth.honest_inputs


@pytest.fixture(scope="session")
def server(victim, tmp_path_factory):
    """One server with default settings. Each test takes a key of its own."""
    with Server(victim.folder, tmp_path_factory.mktemp("server"), fresh=True) as running:
        yield running


@pytest.fixture
def key(server):
    return server.new_key()["secret"]


@pytest.fixture(scope="session")
def census_victim(tmp_path_factory):
    return prepare_census(tmp_path_factory.mktemp("census"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running
