"""A pytest plugin with which a long run goes on after an interruption: `--resume FILE`."""

import zlib
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--resume", type=Path, metavar="FILE", help="skip the tests that this file lists, and add to it")


def pytest_configure(config):
    if path := config.getoption("resume"):
        config.pluginmanager.register(Resuming(path, config.rootpath, is_worker=hasattr(config, "workerinput")))


class Resuming:
    def __init__(self, path, root, *, is_worker):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path, self.root, self.is_worker = path, root, is_worker
        self.passed = set(path.read_text("utf-8").splitlines())

    def entry(self, test):
        """A test counts as passed only for as long as its own file stays the same."""
        return f"{zlib.crc32((self.root / test.partition('::')[0]).read_bytes()):08x} {test}"

    def pytest_collection_modifyitems(self, items):
        for item in (item for item in items if self.entry(item.nodeid) in self.passed):
            item.add_marker(pytest.mark.skip(reason="It passed before the interruption."))

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed and not self.is_worker:
            with self.path.open("a", encoding="utf-8") as file:
                print(self.entry(report.nodeid), file=file)
