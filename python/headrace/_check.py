"""The part of `headrace check --device` that needs torch: a round trip through the device."""

import json
import sys
import tempfile
import time
from typing import Any

from headrace._errors import Error, UsageError

_MAX_BYTES = 128 << 20
_COLUMNS = 1024


def _round_trip(name: str, url: str, options: dict[str, str], size: int) -> dict[str, str]:
    import headrace.torch as hrt  # First, since it names the extra that installs torch.

    # isort: split
    import torch

    from headrace._images.device import parse_device

    device = parse_device(name)
    values = torch.randn(size // (8 * _COLUMNS), _COLUMNS)
    expected = {"dense": values, "strided": values.T}
    state = {key: tensor.to(device) for key, tensor in expected.items()}

    start = time.perf_counter()
    hrt.save(state, url, storage_options=options)
    saved = time.perf_counter()
    loaded = hrt.load(url, device=device, storage_options=options)
    done = time.perf_counter()
    converted = hrt.load(url, device=device, dtype=torch.bfloat16, storage_options=options)

    hardware = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    where = f"{device}{hardware}, torch {torch.__version__}"
    for got in (loaded, converted):
        if not all(torch.equal(got[k].cpu(), v.to(got[k].dtype)) for k, v in expected.items()):
            return {
                "text": f"{where}: the tensors came back with other values",
                "remedy": "save from and load to the CPU for now, and report this output",
            }
    megabytes = 2 * values.nbytes / 1e6
    return {
        "text": f"{where}: {megabytes:.0f} MB saved at {megabytes / (saved - start):.0f} MB/s, "
        f"loaded at {megabytes / (done - saved):.0f} MB/s and converted, all with the right values"
    }


def _answer(request: dict[str, Any]) -> dict[str, str]:
    with tempfile.TemporaryDirectory(prefix="headrace-check-") as folder:
        url = request["url"] or f"{folder}/device.safetensors"
        size = min(request["max_bytes"], _MAX_BYTES)
        try:
            reply = _round_trip(request["device"], url, request["storage_options"], size)
        except (UsageError, ImportError) as error:
            return {"text": str(error), "remedy": "mend that, or leave out --device"}
        except Error as error:
            return {"text": str(error), "remedy": "mend what the lines above say about the store"}
        except RuntimeError as error:
            return {
                "text": f"torch failed: {str(error).strip().partition(chr(10))[0]}",
                "remedy": "check that the device has free memory, and that torch fits its driver",
            }
    if not request["url"]:
        reply["text"] += ", through a temporary file"
    return reply


def main() -> None:
    """Answers one line of JSON with a "text" and, for a failure, a "remedy"."""
    print(json.dumps(_answer(json.loads(sys.stdin.readline()))), flush=True)
    sys.stdin.read()
