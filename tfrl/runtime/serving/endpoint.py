"""Where a served model is, and what a transport to it must do."""

import json
import re
import urllib.parse
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol, Self

from tfrl.core import InputError

Arrays = Mapping[str, Any]
UNNAMED = ""
"""The key of a signature's only output, which REST gives no name."""
_MODEL = r"(?P<name>[^/:]+)(?:/versions/(?P<version>\d+)|/labels/(?P<label>[^/:]+))?"
_PATHS = {"http": rf"(?P<prefix>.*)/v1/models/{_MODEL}(?::predict|/metadata)?/?", "grpc": rf"(?P<prefix>)/{_MODEL}/?"}


def is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def predict_body(signature: str, inputs: Arrays) -> str:
    """Returns the body of a REST request, in the columnar form."""
    columns = {name: array.tolist() for name, array in inputs.items()}
    return json.dumps({"signature_name": signature, "inputs": columns}, separators=(",", ":"))


class Endpoint(NamedTuple):
    """The parts of a served model's URL."""

    protocol: str
    """Either "http" or "grpc"."""
    secure: bool
    address: str
    """The host and any port."""
    prefix: str
    """The path that a proxy puts before Serving's own."""
    name: str
    version: int | None = None
    label: str | None = None

    @classmethod
    def parse(cls, url: str) -> Self:
        advice = "Write http://HOST:8501/v1/models/NAME or grpc://HOST:8500/NAME, with any /versions/N or /labels/L."
        try:
            parts = urllib.parse.urlsplit(url.strip())
            _ = parts.port
        except ValueError as error:
            raise InputError(f"{url} is no URL: {error}. {advice}") from error
        protocol = parts.scheme.removesuffix("s")
        match = re.fullmatch(_PATHS[protocol], parts.path) if protocol in _PATHS else None
        if not (match and parts.hostname) or parts.query or parts.username:
            raise InputError(f"{url} is not the URL of a served model. {advice}")
        name, label = (match[key] and urllib.parse.unquote(match[key]) for key in ("name", "label"))
        version = int(match["version"]) if match["version"] else None
        return cls(protocol, protocol != parts.scheme, parts.netloc, match["prefix"], name, version, label)

    @property
    def url(self) -> str:
        path = f"{self.prefix}{'/v1/models' * (self.protocol == 'http')}/{urllib.parse.quote(self.name, safe='')}"
        if self.version is not None:
            path += f"/versions/{self.version}"
        elif self.label is not None:
            path += f"/labels/{urllib.parse.quote(self.label, safe='')}"
        return f"{self.protocol}{'s' * self.secure}://{self.address}{path}"


class Unavailable(Exception):
    """The server could not be reached, or asked for the request to be sent again."""


class NotFound(Exception):
    """The server has no such model or version."""


class Expired(Exception):
    """The server, or a proxy before it, gave the request up at a time limit of its own."""


class Refused(Exception):
    """Any other failure. Sending the request again would not help."""


class Transport(Protocol):
    """A connection that tries each request once. It raises an error of this module, or `TimeoutError`."""

    def resolve(self, model: Endpoint, timeout: float) -> tuple[int, Collection[str]]:
        """Returns the version that the server would use now, and its signatures."""

    def predict(self, model: Endpoint, signature: str, inputs: Arrays, timeout: float) -> Arrays:
        """Returns the outputs by name."""
