"""A stand-in for `tensorflow_model_server`, on loopback, for tests alone. test_api.py holds it to the real API."""

import argparse
import json
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

from tests.serving.catalog import Catalog
from tests.serving.session import Session, disable_xla


def load(folder, max_batch_size=float("inf")):
    session = Session(folder)
    session.max_batch_size = max_batch_size
    for warmup in folder.glob("assets.extra/tf_serving_warmup_requests"):
        for record in tf.compat.v1.io.tf_record_iterator(str(warmup)):
            run_request(session, prediction_log_pb2.PredictionLog.FromString(record).predict_log.request)
    return session


def inputs_of(session, signature):
    if signature not in session.signatures:
        raise ValueError(f'Serving signature name: "{signature}" not found in signature def')
    return session.signatures[signature].inputs


def run(session, signature, inputs):
    if inputs.keys() != inputs_of(session, signature).keys():
        raise ValueError(f"input size does not match signature: {sorted(inputs)}")
    if (size := max(len(np.atleast_1d(each)) for each in inputs.values())) > session.max_batch_size:
        raise ValueError(f"Task size {size} is larger than maximum input batch size {session.max_batch_size}")
    return session.run(signature, inputs)


def run_request(session, request):
    inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
    return run(session, request.model_spec.signature_name or "serving_default", inputs)


class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self, catalog):
        self.catalog = catalog

    def Predict(self, request, context):
        def answer(spec, session):
            outputs = {name: tf.make_tensor_proto(array) for name, array in run_request(session, request).items()}
            return predict_pb2.PredictResponse(model_spec=spec, outputs=outputs)

        return self.answer(request.model_spec, context, answer)

    def GetModelMetadata(self, request, context):
        def answer(spec, session):
            if request.metadata_field != ["signature_def"]:
                raise ValueError("GetModelMetadataRequest must specify at least one metadata_field")
            response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=spec)
            response.metadata["signature_def"].Pack(
                get_model_metadata_pb2.SignatureDefMap(signature_def=session.signatures)
            )
            return response

        return self.answer(request.model_spec, context, answer)

    def answer(self, spec, context, answer):
        try:
            version, session = self.catalog.find(
                spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label
            )
            return answer({"name": spec.name, "version": {"value": version}}, session)
        except LookupError as error:
            context.abort(grpc.StatusCode.NOT_FOUND, str(error))
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))


class Rest(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        ending, respond = {"GET": ("/metadata", self.metadata), "POST": (":predict", self.predict)}[self.command]
        try:
            if not (
                match := re.fullmatch(rf"/v1/models/([^/:]+)(?:/versions/(\d+)|/labels/(\w+))?{ending}", self.path)
            ):
                raise ValueError(f"Malformed request: {self.command} {self.path}")
            found = self.server.catalog.find(match[1], match[2] and int(match[2]), match[3])
            status, answer = 200, respond(match[1], *found, body)
        except (LookupError, ValueError) as error:
            status, answer = 404 if isinstance(error, LookupError) else 400, {"error": str(error)}
        text = json.dumps(answer, default=bytes.decode).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = answer

    def metadata(self, name, version, session, body):
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=session.signatures)
        return {
            "model_spec": {"name": name, "signature_name": "", "version": str(version)},
            "metadata": {"signature_def": json_format.MessageToDict(signatures, preserving_proto_field_name=True)},
        }

    def predict(self, name, version, session, body):
        request = json.loads(body)
        if ("instances" in request) == ("inputs" in request):
            raise ValueError("Missing 'inputs' or 'instances' key")
        signature, rows = request.get("signature_name", "serving_default"), request.get("instances")
        specs, columns = inputs_of(session, signature), request.get("inputs", rows)
        if rows and isinstance(rows[0], dict):
            columns = {key: [row[key] for row in rows] for key in rows[0]}
        columns = columns if isinstance(columns, dict) else {next(iter(specs)): columns}
        inputs = {key: as_tensor(values, specs.get(key)) for key, values in columns.items()}
        outputs = {key: array.tolist() for key, array in run(session, signature, inputs).items()}
        if len(outputs) == 1:
            return {"predictions" if rows else "outputs": outputs.popitem()[1]}
        if rows:
            return {"predictions": [{key: values[row] for key, values in outputs.items()} for row in range(len(rows))]}
        return {"outputs": outputs}

    def log_message(self, *arguments):
        pass


def as_tensor(values, spec):
    dtype = np.dtype(tf.as_dtype(spec.dtype).as_numpy_dtype if spec else "float32")
    if np.asarray(values).dtype.kind not in {"f": "fi", "O": "U"}.get(dtype.kind, "i"):
        raise ValueError(f"JSON Value: {values} is not of expected type: {dtype}")
    return np.char.encode(values).astype(object) if dtype.kind == "O" else np.array(values, dtype)


def parse_flags(flags):
    """An unknown flag is an error, as it is for the server."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in "port", "rest_api_port", "model_config_file":
        parser.add_argument(f"--{flag}", required=True)
    parser.add_argument("--file_system_poll_wait_seconds", type=int, default=1)
    parser.add_argument("--model_config_file_poll_wait_seconds", type=int, default=0)
    for flag in "allow_version_labels_for_unavailable_models", "enable_batching":
        parser.add_argument(f"--{flag}", type=json.loads, nargs="?", const=True)
    return parser.parse_args(flags)


def repeat(step, seconds):
    """Takes a step in the background, ten times as often as asked so that tests wait less. Failures are logged."""

    def loop():
        while seconds:
            time.sleep(seconds / 10)
            try:
                step()
            except Exception as error:
                print(error, file=sys.stderr)

    threading.Thread(target=loop, daemon=True).start()


def main():
    options = parse_flags(sys.argv[1:])
    disable_xla()
    limit = 1000 if options.enable_batching else float("inf")  # The server's default.
    catalog = Catalog(lambda folder: load(folder, limit), options.allow_version_labels_for_unavailable_models)
    config = Path(options.model_config_file)
    catalog.configure(config.read_text())
    repeat(catalog.poll, options.file_system_poll_wait_seconds)
    while not catalog.ready:
        time.sleep(0.05)
    repeat(lambda: catalog.configure(config.read_text()), options.model_config_file_poll_wait_seconds)
    server = grpc.server(ThreadPoolExecutor())
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(catalog), server)
    server.add_insecure_port(f"127.0.0.1:{options.port}")
    server.start()
    rest = ThreadingHTTPServer(("127.0.0.1", int(options.rest_api_port)), Rest)
    rest.catalog = catalog
    rest.serve_forever()


if __name__ == "__main__":
    main()
