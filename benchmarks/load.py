"""Load on a loopback server from `wrk`, whose own share of the processor is small."""

import base64
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx

from shared.protocols import tensors

SCRIPT = Path(__file__).with_name("load.lua")


@dataclass(frozen=True)
class Measured:
    per_second: float
    median_ms: float


def raw_request(path, body, headers):
    fields = {"host": "127.0.0.1", "content-length": len(body)} | headers
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body


def v2_request(images, key, binary=True):
    body, length = tensors.encode({}, "inputs", {"images": images}, ["images"] if binary else [])
    headers = {"x-auth-token": key} | ({tensors.LENGTH_HEADER: length} if binary else {})
    return raw_request("/v2/models/victim/infer", body, headers)


def upload_request(png, key):
    built = httpx.Request("POST", "http://127.0.0.1", files={"images": png})
    headers = {"x-auth-token": key, "content-type": built.headers["content-type"]}
    return raw_request("/v1/infers/victim", built.read(), headers)


def base64_request(images, path, encode=lambda image: image.tobytes()):
    """The peers' quickest form: neither reads V2's binary extension."""
    data = [base64.b64encode(encode(image)).decode() for image in images]
    tensor = {"name": "images", "datatype": "BYTES", "shape": [len(data)], "data": data}
    body = json.dumps({"inputs": [tensor]}).encode()
    return raw_request(path, body, {"content-type": "application/json"})


def save_requests(path, requests):
    with path.open("wb") as file:
        for request in requests:
            file.write(b"%d\n%b" % (len(request), request))
    return path


def wrk_command(url, requests, connections, seconds, *more):
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "20s", "-s", SCRIPT]
    return ["wrk", *options, url, "--", requests, *map(str, more)]


def measure(url, requests, connections, seconds):
    command = wrk_command(url, requests, connections, seconds)
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    answered, failed, duration, median = map(int, output.splitlines()[-1].split()[1:])
    if failed:
        raise RuntimeError(f"{failed} requests to {url} failed")
    return Measured(answered / duration * 1e6, median / 1000)
