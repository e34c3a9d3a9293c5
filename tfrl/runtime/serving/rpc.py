"""TF Serving's gRPC API. Its stubs import TensorFlow."""

from collections.abc import Callable, Collection
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import get_model_metadata_pb2, model_pb2, predict_pb2, prediction_service_pb2_grpc

from tfrl.runtime.serving.endpoint import Arrays, Endpoint, NotFound, Refused, Unavailable

_FAILURES: dict[Any, type[Exception]] = {
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: TimeoutError,
}
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # By default a channel waits from one second to two minutes before it looks for a lost server again.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 300),
    ("grpc.enable_http_proxy", 0),
]


def predict_request(signature: str, inputs: Arrays, **model: Any) -> Any:
    tensors = {name: tf.make_tensor_proto(array) for name, array in inputs.items()}
    return predict_pb2.PredictRequest(model_spec=model_pb2.ModelSpec(signature_name=signature, **model), inputs=tensors)


class GrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        if endpoint.secure:
            channel = grpc.secure_channel(endpoint.address, grpc.ssl_channel_credentials(), _OPTIONS)
        else:
            channel = grpc.insecure_channel(endpoint.address, _OPTIONS)
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)

    def resolve(self, model: Endpoint, timeout: float) -> tuple[int, Collection[str]]:
        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec=_spec(model), metadata_field=["signature_def"]
        )
        response = _request(self._stub.GetModelMetadata, request, timeout)
        signatures = get_model_metadata_pb2.SignatureDefMap()
        response.metadata["signature_def"].Unpack(signatures)
        return response.model_spec.version.value, signatures.signature_def

    def predict(self, model: Endpoint, signature: str, inputs: Arrays, timeout: float) -> Arrays:
        response = _request(self._stub.Predict, predict_request(signature, inputs, **_spec(model)), timeout)
        return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}


def _spec(model: Endpoint) -> dict[str, Any]:
    version = None if model.version is None else {"value": model.version}
    return {"name": model.name, "version": version, "version_label": model.label}


def _request(method: Callable[..., Any], request: Any, timeout: float) -> Any:
    try:
        return method(request, timeout=timeout)
    except grpc.RpcError as error:
        raise _FAILURES.get(error.code(), Refused)(error.details()) from error
