"""Reading the Flight Recorder's dump without freezing the rank."""

import atexit
import ctypes
import json
import pickle
import shutil
import socket
import tempfile
from functools import cache
from http import HTTPStatus
from http.client import HTTPConnection
from typing import Any

import torch


def read_dump() -> dict[str, Any] | None:
    """NCCL's dump asks the device and may never return, so call this from a thread that nothing waits for."""
    c10d = torch._C._distributed_c10d
    dump: dict[str, Any] = {}
    on_gpu = torch.cuda.is_initialized()
    if on_gpu and hasattr(c10d, "_dump_nccl_trace_json"):
        dump = json.loads(ask_pytorch("dump_nccl_trace_json"))
    elif on_gpu and hasattr(c10d, "_dump_nccl_trace"):  # PyTorch 2.4 has only the pickle
        dump = pickle.loads(ask_pytorch("dump_nccl_trace_pickle"))
    if not dump.get("entries") and hasattr(c10d, "_dump_fr_trace_json"):
        dump = json.loads(c10d._dump_fr_trace_json())  # gloo's, which asks no device
    return dump if dump.get("entries") else None


def ask_pytorch(handler: str) -> bytes:
    """The dump functions hold the GIL while they wait. PyTorch's own server runs them in a thread that does not."""
    connection = HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(None)
        connection.sock.connect(_server_socket())
        connection.request("POST", f"/handler/{handler}")
        with connection.getresponse() as answer:
            if answer.status != HTTPStatus.OK:
                raise LookupError(f"PyTorch answered {handler} with status {answer.status}")
            return answer.read()


@cache
def _server_socket() -> str:
    """Start PyTorch's worker server, on a socket in a folder that only the job's owner can enter."""
    folder = tempfile.mkdtemp(prefix="firstfault-probe-", dir="/tmp")  # TMPDIR may be too long for a socket's path
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    server = torch._C._distributed_c10d._WorkerServer(path := f"{folder}/socket")
    # It is never freed, since its destructor would wait for a dump that hangs, and keep the process from ending.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(server))
    return path
