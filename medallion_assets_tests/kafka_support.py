"""librdkafka's mock cluster, which speaks Kafka's protocol over TCP, and a small Schema Registry. Both on loopback."""

import contextlib
import ctypes
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

import fastavro
from confluent_kafka import Consumer, Producer, TopicPartition, cimpl

_LIBRARY = ctypes.CDLL(cimpl.__file__)


def _call(name, *arguments, returns=ctypes.c_int):
    """Python's client wraps none of the calls that steer the mock cluster."""
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = returns
    result = function(*(each.encode() if isinstance(each, str) else each for each in arguments))
    return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result


def as_bytes(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


class Cluster:
    def __init__(self):
        config = _call("conf_new", returns=ctypes.c_void_p)
        _call("conf_set", config, "log_level", "0", None, ctypes.c_size_t(0))
        self._handle = _call("new", 0, config, None, ctypes.c_size_t(0), returns=ctypes.c_void_p)
        self._mock = _call("mock_cluster_new", self._handle, 2, returns=ctypes.c_void_p)
        self.brokers = _call("mock_cluster_bootstraps", self._mock, returns=ctypes.c_char_p).decode()

    def close(self):
        _call("mock_cluster_destroy", self._mock)
        _call("destroy", self._handle)

    def steer(self, action, *arguments):
        _call(f"mock_{action}", self._mock, *arguments)

    def create(self, topic="t", partitions=1):
        self.steer("topic_create", topic, partitions, 1)

    def client(self, kind, **settings):
        return kind({"bootstrap.servers": self.brokers, "log_level": 0, "enable.metrics.push": False, **settings})

    def send(self, *values, topic="t", key=None, **options):
        self.send_pairs([(key, value) for value in values], topic, **options)

    def send_pairs(self, pairs, topic="t", **options):
        failures = []
        producer = self.client(Producer, **{"enable.idempotence": False, "max.in.flight": 1})
        for key, value in pairs:
            producer.produce(
                topic, as_bytes(value), as_bytes(key), on_delivery=lambda error, _: failures.append(error), **options
            )
        assert (producer.flush(60), any(failures)) == (0, False)

    def send_with_header_name(self, value, name):
        """Python's client sends only names that are text."""
        topic, copy, payload, header, end = 1, (7, 2), 4, 9, 0  # librdkafka's tags for these arguments
        _call("brokers_add", self._handle, self.brokers)
        size, nothing = ctypes.c_size_t(len(value)), ctypes.c_size_t(0)
        _call("producev", self._handle, topic, "t", *copy, payload, value, size, header, name, b"", nothing, end)
        assert _call("flush", self._handle, 30_000) == 0

    def group_offsets(self, group, topic="t", partitions=1):
        with contextlib.closing(self.client(Consumer, **{"group.id": group})) as consumer:
            asked = [TopicPartition(topic, partition) for partition in range(partitions)]
            return [each.offset for each in consumer.committed(asked, timeout=30)]


class Registry:
    def __init__(self):
        self.entries = {}
        self.asked = []
        self.authorization = None  # the header to demand
        self.status = None  # to answer everything with
        self.before_answer = lambda: None
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.asked.append(self.path)
                status, body = registry._answer(unquote(urlsplit(self.path).path), self.headers["Authorization"])
                with contextlib.suppress(ConnectionError):  # the client may have been killed
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def register(self, schema, subject=None, references=(), **more):
        """The header that frames a value of the schema."""
        entry = {"schema": json.dumps(schema), **more}
        entry["references"] = [{"name": each, "subject": each, "version": 1} for each in references]
        number = len(self.entries) + 1
        self.entries[f"/schemas/ids/{number}"] = entry
        if subject:
            self.entries[f"/subjects/{subject}/versions/1"] = entry
        return b"\0" + number.to_bytes(4)

    def serializer(self, schema):
        header, parsed = self.register(schema), fastavro.parse_schema(schema)
        return lambda value: header + avro_value(parsed, value)

    def _answer(self, path, authorization):
        self.before_answer()
        if self.status:
            return self.status, {}
        if self.authorization and authorization != self.authorization:
            return 401, {"error_code": 40101}
        if path in self.entries:
            return 200, self.entries[path]
        return 404, {"error_code": 40403 if path.startswith("/schemas/ids/") else 404}


def avro_value(schema, value):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


def avro_file(schema, rows, **options):
    stream = io.BytesIO()
    fastavro.writer(stream, schema, rows, **options)
    return stream.getvalue()


def record(name="Row", /, **fields):
    """A field is its type, or a whole field if it is wrapped in a tuple."""
    entries = [
        {"name": key, **(kind[0] if isinstance(kind, tuple) else {"type": kind})} for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": entries}


def connect(house, cluster, registry=None, **settings):
    named = {"schema_registry": registry.url} if registry else {}
    house.write("medallion.yaml", {"kafka": {"brokers": cluster.brokers, "timeout": "30s", **named, **settings}})
