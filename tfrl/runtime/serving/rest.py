"""TF Serving's REST API, in its columnar form."""

from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import Any

import urllib3

from tfrl.core import ServingError
from tfrl.runtime.serving.endpoint import (
    UNNAMED,
    Arrays,
    Endpoint,
    Expired,
    NotFound,
    Refused,
    Unavailable,
    predict_body,
)

_FAILURES: dict[int, type[Exception]] = {
    HTTPStatus.NOT_FOUND: NotFound,
    HTTPStatus.BAD_GATEWAY: Unavailable,
    HTTPStatus.SERVICE_UNAVAILABLE: Unavailable,
    HTTPStatus.GATEWAY_TIMEOUT: Expired,
}
_KEPT_CONNECTIONS = 64
_LONGEST_QUOTE, _LONGEST_CAUSE = 500, 80


class RestTransport:
    def __init__(self) -> None:
        self._pool = urllib3.PoolManager(
            maxsize=_KEPT_CONNECTIONS, retries=False, headers={"Content-Type": "application/json"}
        )

    def resolve(self, model: Endpoint, timeout: float) -> tuple[int, Collection[str]]:
        def read(answer: Any) -> tuple[int, Collection[str]]:
            return int(answer["model_spec"]["version"]), answer["metadata"]["signature_def"]["signature_def"]

        return self._request("GET", f"{model.url}/metadata", None, timeout, read)

    def predict(self, model: Endpoint, signature: str, inputs: Arrays, timeout: float) -> Arrays:
        body = predict_body(signature, inputs)
        outputs = self._request("POST", f"{model.url}:predict", body, timeout, lambda answer: answer["outputs"])
        return outputs if isinstance(outputs, dict) else {UNNAMED: outputs}

    def _request(self, method: str, url: str, body: str | None, timeout: float, read: Callable[[Any], Any]) -> Any:
        try:
            response = self._pool.request(method, url, body=body, timeout=urllib3.Timeout(total=timeout))
        except (urllib3.exceptions.NewConnectionError, urllib3.exceptions.ProtocolError) as error:
            raise Unavailable(
                str(error.__cause__ or error.args[-1])[:_LONGEST_CAUSE].encode("unicode_escape").decode()
            ) from error
        except urllib3.exceptions.TimeoutError as error:
            raise TimeoutError from error
        except urllib3.exceptions.HTTPError as error:
            raise ServingError(f"No connection to {url} could be made: {error}") from error
        try:
            if response.status == HTTPStatus.OK:
                return read(response.json())
            text = response.json()["error"]
        except (KeyError, TypeError, ValueError):  # Not Serving, but a proxy or some other server.
            text = f"HTTP {response.status}, and no answer of TF Serving's: {response.data[:_LONGEST_QUOTE]!r}"
        raise _FAILURES.get(response.status, Refused)(text)
