"""Which versions and labels the stand-in serves.

The rules are those of TF Serving's `server_core.cc` and `file_system_storage_path_source.cc`.
"""

from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2


class Catalog:
    def __init__(self, load, allow_labels_for_unavailable):
        self._load, self._allow_labels_for_unavailable = load, allow_labels_for_unavailable
        self._models, self._labels, self._sessions = [], {}, {}

    def configure(self, text):
        """Takes a config whole or not at all. The flag excuses a new label, but never one that moves."""
        models = text_format.Parse(text, model_server_config_pb2.ModelServerConfig()).model_config_list.config
        labels = {(model.name, label): version for model in models for label, version in model.version_labels.items()}
        for (name, label), version in labels.items():
            excused = self._allow_labels_for_unavailable and self._labels.get((name, label), version) == version
            if not excused and version not in self._sessions.get(name, {}):
                raise ValueError(f"Version {version} of {name} is not currently available, so it cannot get a label.")
        self._models, self._labels = models, labels

    def poll(self):
        """Loads and unloads versions. One missing folder stops that for every model."""
        for model in self._models:
            if not Path(model.base_path).exists():
                raise FileNotFoundError(f"Could not find base path {model.base_path} for servable {model.name}")
        self._sessions = {model.name: self._wanted_sessions(model) for model in self._models}

    @property
    def ready(self):
        """The server opens its ports only when every model has a version."""
        return all(self._sessions.get(model.name) for model in self._models)

    def find(self, name, version=None, label=None):
        if label:
            if (name, label) not in self._labels:
                raise ValueError(f"Unrecognized servable version label: {label}")
            version = self._labels[name, label]
        sessions = self._sessions.get(name, {})
        found = max(sessions, default=None) if version is None else version
        if found not in sessions:
            request = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise LookupError(f"Servable not found for request: {request}")
        return found, sessions[found]

    def _wanted_sessions(self, model):
        folders = {int(path.name): path for path in Path(model.base_path).iterdir() if path.name.isdecimal()}
        policy, versions = model.model_version_policy, sorted(folders)
        if policy.HasField("specific"):
            versions = [version for version in versions if version in policy.specific.versions]
        elif not policy.HasField("all"):
            versions = versions[-(policy.latest.num_versions or 1) :]
        loaded = self._sessions.get(model.name, {})
        return {version: loaded.get(version) or self._load(folders[version]) for version in versions}
