"""`make test-libraries` installs the real libraries, and sets the variable that lets the tests marked `real` run."""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "real: needs the real library")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real") and not os.environ.get("GRADMEND_REAL_LIBRARIES"):
        pytest.skip("run by `make test-libraries`")
