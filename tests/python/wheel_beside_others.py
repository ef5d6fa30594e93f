"""For scripts/check-wheels: the wheel works over TLS beside others' copies of its libraries."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

# The worst case: every symbol of theirs is on offer when ours are bound.
for name in ("libstdc++.so.6", "libssl.so.3", "libcurl.so.4", "libz.so.1"):
    ctypes.CDLL(name, os.RTLD_GLOBAL)


def main(folder):
    import pyarrow.fs
    import pyarrow.parquet
    import pytest
    import safetensors.torch
    import torch
    from PIL import Image
    from served import Served

    import headrace as hr
    import headrace.torch as hrt

    program = Path(hr.__file__).parent / "bin/headrace"
    store = Served(program, folder, "loopback", "", tls=True, root=None)
    try:
        options = {"storage_options": store.storage_options}
        weights = {"w": torch.rand(512, 512)}
        safetensors.torch.save_file(weights, store.bucket / "model.safetensors")
        assert torch.equal(hrt.load("s3://bucket/model.safetensors", **options)["w"], weights["w"])
        with pytest.raises(hr.NotFoundError):
            hr.open("s3://bucket/missing.safetensors", **options)
        with pytest.raises(hr.UnavailableError, match="cannot verify the certificate"):
            trusting_the_system = {"endpoint_url": store.endpoint, "anonymous": "true"}
            hr.open("s3://bucket/model.safetensors", storage_options=trusting_the_system)

        files = [folder / f"red.{kind}" for kind in ("jpg", "png", "webp", "gif")]
        for file in files:
            Image.new("RGB", (32, 32), (200, 0, 0)).save(file)
        table = pyarrow.table({"image": [file.read_bytes() for file in files], "label": range(4)})
        theirs = pyarrow.fs.S3FileSystem(
            anonymous=True,
            region="us-east-1",
            endpoint_override=store.endpoint,
            tls_ca_file_path=store.ca_bundle,
        )
        pyarrow.parquet.write_table(table, "bucket/images.parquet", filesystem=theirs)
        plain = hr.EvalTransform(32, resize=32, dtype="uint8", layout="NHWC")
        (batch,) = hr.ImageLoader("s3://bucket/images.parquet", 4, plain, shuffle=False, **options)
        assert batch.labels.tolist() == [0, 1, 2, 3]
        assert abs(batch.images.astype(int) - [200, 0, 0]).max() < 4

        environment = os.environ | store.environment
        subprocess.run([program, "check", "s3://bucket/"], env=environment, check=True)
    finally:
        store.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
