"""The shipped configuration and the manual's steps, under the server's rules for versions and labels."""

import re

import pytest

import tfrl
from tests.roster import STORED
from tests.serving.catalog import Catalog
from tests.serving.conftest import COMPOSE, COMPOSE_FLAGS
from tests.serving.double import parse_flags

MANUAL = (STORED.parent / "docs" / "serving.md").read_text("utf-8")
OPTIONS = parse_flags(["--port=0", "--rest_api_port=0", *COMPOSE_FLAGS])


def started(config, allow_labels=OPTIONS.allow_version_labels_for_unavailable_models):
    catalog = Catalog(lambda folder: folder, allow_labels)
    catalog.configure(config)
    return catalog


@pytest.fixture
def labelled(tmp_path):
    """The manual's entry, for a folder that has version 1."""
    (tmp_path / "cartpole" / "1").mkdir(parents=True)
    entry = (
        MANUAL.partition("### Version labels")[2]
        .split("```text\n")[1]
        .split("```")[0]
        .replace('"/models/', f'"{tmp_path}/')
    )
    return f"model_config_list {{ {entry} }}"


def test_the_image_is_pinned_to_the_version_in_the_manual():
    (image,) = re.findall(r"image: (tensorflow/serving:\d+\.\d+\.\d+)$", COMPOSE, re.MULTILINE)
    assert f"`{image}`" in MANUAL


def test_a_server_with_a_label_starts_only_with_the_flag(labelled):
    with pytest.raises(ValueError, match="not currently available"):
        started(labelled, allow_labels=False)
    catalog = started(labelled)
    catalog.poll()
    assert catalog.find("cartpole", label="stable")[0] == 1


def test_the_manuals_label_outlasts_exports_and_moves_only_to_a_loaded_version(labelled, tmp_path):
    catalog, moved = started(labelled), labelled.replace("value: 1", "value: 5")
    for version in range(2, 6):
        (tmp_path / "cartpole" / str(version)).mkdir()
    with pytest.raises(ValueError, match="not currently available"):
        catalog.configure(moved)
    catalog.poll()
    assert catalog.find("cartpole", label="stable")[0] == 1
    catalog.configure(moved)
    assert catalog.find("cartpole", label="stable")[0] == 5


def test_one_missing_folder_keeps_every_model_from_loading(tmp_path):
    (tmp_path / "a" / "1").mkdir(parents=True)
    entries = [f"config {{ name: '{name}' base_path: '{tmp_path / name}' }}" for name in "ab"]
    catalog = started(f"model_config_list {{ {' '.join(entries)} }}")
    with pytest.raises(FileNotFoundError, match="Could not find base path"):
        catalog.poll()
    with pytest.raises(LookupError):
        catalog.find("a")
    (tmp_path / "b").mkdir()
    catalog.poll()
    assert not catalog.ready
    (tmp_path / "b" / "1").mkdir()
    catalog.poll()
    assert catalog.ready
    assert "Could not find base path" in MANUAL


def test_a_running_server_sees_an_edit_of_its_config(server, protocol):
    assert OPTIONS.model_config_file_poll_wait_seconds > 0
    config, edited = server.folder / "models.config", server.folder / "edited.config"
    name = 'name: "acrobot"'
    edited.write_text(config.read_text().replace(name, f"{name} version_labels {{ key: '{protocol}' value: 1 }}"))
    edited.replace(config)
    server.wait_for(f"acrobot/labels/{protocol}")
    assert tfrl.runtime.load(server.url(protocol, f"acrobot/labels/{protocol}")).version == 1
