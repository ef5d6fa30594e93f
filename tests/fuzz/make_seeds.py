"""Writes valid inputs for each fuzz target to FOLDER/TARGET, with the formats' own libraries."""

import argparse
import collections
import datetime
import io
import itertools
import json
import struct
import sys
import tarfile
import tempfile
import uuid
import warnings
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from PIL import Image, PngImagePlugin
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests" / "python"))

from old_files import tar_checkpoint  # noqa: E402


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def states():
    weight = torch.arange(12.0).reshape(3, 4)
    return [
        weight,
        torch.nn.Linear(2, 3).state_dict(),
        {"views": [weight.T, weight[1:, ::2], weight[0].expand(2, 4)], "none": torch.empty(0, 2)},
        {"p": torch.nn.Parameter(weight.bfloat16()), "fp8": weight.to(torch.float8_e4m3fn)},
        {"step": 2**70, "rate": 0.1, 3: (None, True, b"\xff", "é"), "size": weight.shape},
        {"counts": collections.Counter("ab"), "set": {1}, "dtype": torch.int8, "np": np.ones(2)},
        {"args": argparse.Namespace(losses=collections.deque([weight], 3))},
        [datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc), uuid.UUID(int=1), range(3)],
        [np.eye(2, 3).T, np.array(["é"]), np.datetime64(1, "s"), {np.int8(-1): np.dtype(">f4")}],
    ]


def torch_archives():
    for state in states():
        for protocol in (0, 2, 5):
            yield written(lambda out, s=state, p=protocol: torch.save(s, out, pickle_protocol=p))
    # Protocol 0 cannot hold one.
    yield written(lambda out: torch.save({"extra": io.BytesIO(b"a")}, out))


def old_torch_files():
    for state in states():
        for protocol in (0, 2):
            out = io.BytesIO()
            torch.save(state, out, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
            yield out.getvalue()
    weight = torch.arange(12.0).reshape(3, 4)
    yield tar_checkpoint({"w": weight, "view": weight[1:].T, "step": 1})


def pickles():
    for archive in torch_archives():
        yield zipfile.ZipFile(io.BytesIO(archive)).read("archive/data.pkl")


def zip64_archive(out):
    source = zipfile.ZipFile(io.BytesIO(next(torch_archives())))
    zipfile.ZIP64_LIMIT = 0
    with zipfile.ZipFile(out, "w") as archive:
        archive.comment = b"repacked"
        for name in source.namelist():
            archive.writestr(name, source.read(name))


def safetensors_files():
    tensors = {"a.b": torch.ones(2, 3), "none": torch.ones(0), "flag": torch.tensor(True)}
    file = safetensors.torch.save(tensors, {"format": "pt"})
    end = 8 + int.from_bytes(file[:8], "little")
    return [file, file[8:end] + b"\0" + file[end:]]


def dcp_metadata():
    nested = {"model": {"w": torch.ones(4, 2), "b": torch.tensor(1)}, "groups": [{"rate": 0.1}]}
    for state in ({"w": torch.ones(2)}, nested):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dcp.save(state, checkpoint_id=folder, no_dist=True)
            yield Path(folder, ".metadata").read_bytes()


def dcp_folders():
    optimizer = {"state": {0: {"step": torch.tensor(1)}}, "param_groups": [{"params": [0]}]}
    schedule = {"milestones": {3: 1}, "gamma": 0.1, "last_epoch": 0}
    for state in ({"w": torch.ones(2, 3), "optimizer": optimizer}, schedule):
        for items, extensions in itertools.product(SerializationFormat, (None, [ZStandard()])):
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                writer = dcp.FileSystemWriter(
                    folder, serialization_format=items, _extensions=extensions
                )
                dcp.save(state, storage_writer=writer, no_dist=True)
                yield b"".join(Path(folder, n).read_bytes() for n in (".metadata", "__0_0.distcp"))


def sharding_spec():
    def entry(shape, dtype, spec):
        mesh = {"shape": [2, 2], "axes": ["x", "y"]}
        return {"shape": shape, "dtype": dtype, "sharding": {"mesh": mesh, "spec": spec}}

    return {"w": entry([8, 4], "float32", [["x", "y"], None]), "b": entry([4], "uint8", ["y"])}


def baseline_jpegs():
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 37, 3), dtype="u1"))
    # Faint, since the pixels of coefficients that might overflow are not compared.
    faint = photo.point(lambda level: 112 + level // 8)
    for mode, subsampling in [("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2)]:
        for options in ({"quality": 100}, {"optimize": True}, {"restart_marker_blocks": 2}):
            out = io.BytesIO()
            faint.convert(mode).save(out, "JPEG", subsampling=subsampling, **options)
            yield out.getvalue()
    # Longer than the decoder's window.
    out = io.BytesIO()
    Image.fromarray(np.tile(photo, (3, 2, 1))).save(out, "JPEG", quality=99, subsampling=0)
    yield out.getvalue()


def images():
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 33, 3), dtype="u1"))
    exif = Image.Exif()
    exif[0x112] = 6
    kinds = [("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")]
    kinds += [("PNG", mode, {}) for mode in ("RGBA", "P", "1", "LA")]
    kinds += [("JPEG", "RGB", {"progressive": True}), ("WEBP", "RGB", {})]
    kinds += [("WEBP", "RGBA", {"lossless": True})]
    kinds += [("BMP", mode, {}) for mode in ("1", "P", "RGB", "RGBA")]
    kinds += [("GIF", "P", {"interlace": False}), ("GIF", "P", {"transparency": 3})]
    for name, mode, options in kinds:
        out = io.BytesIO()
        photo.convert(mode).save(out, name, exif=exif, **options)
        yield out.getvalue()

    xmp = '<rdf:Description tiff:Orientation="6"/>'
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    texts.add_text("Raw profile type exif", f"\nexif\n32\n{exif.tobytes().hex()}\n")
    for name in ("JPEG", "PNG", "WEBP"):
        out = io.BytesIO()
        photo.save(out, name, xmp=xmp.encode(), pnginfo=texts)
        yield out.getvalue()

    # PIL writes no BMP with run lengths or masks: bits, compression, tables and pixels.
    runs = b"\2\1\0\4\1\0\1\0\0\0\0\2\1\1\3\1\0\1"
    masks = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
    for bits, kind, tables, pixels in [
        (8, 1, bytes(range(8)), runs),
        (4, 2, bytes(range(8)), runs),
        (16, 3, masks, bytes(range(48))),
    ]:
        header = struct.pack("<8xIIiiHHI12xI4x", 54 + len(tables), 40, 6, 4, 1, bits, kind, 2)
        yield b"BM" + header + tables + pixels


def tar_shards():
    for flavour, folder in [(tarfile.GNU_FORMAT, "long" * 30), (tarfile.PAX_FORMAT, "é")]:
        out = io.BytesIO()
        with tarfile.open(fileobj=out, mode="w", format=flavour) as archive:
            for name in ("0.cls", "0.jpg", "1.cls", "1.png"):
                member = tarfile.TarInfo(f"{folder}/{name}")
                member.size = 1
                archive.addfile(member, io.BytesIO(b"7"))
        yield out.getvalue()


def manifests():
    def numbers(*values):
        return struct.pack(f"<{len(values)}Q", *values)

    def text(*values):
        return b"".join(numbers(len(value)) + value for value in values)

    def start(kind):
        return b"headrace-manifest 1\n" + text(kind, numbers(0, 0)) + numbers(1) + text(b"cat")

    shards = numbers(2) + 2 * (text(b"/data/0.tar") + numbers(1024) + text(b"v"))
    blocks = text(numbers(0, 512, 9, 0, 1, 1, 512, 9, 1, 1), numbers(512, 9, 512, 9))
    yield start(b"objects") + text(b"/data", numbers(5, 6), b"cat/a.jpg", b"cat/b.jpg")
    yield start(b"tar") + shards + blocks


def request(line, body="", **headers):
    headers = {"host": "127.0.0.1", "content_length": len(body)} | headers
    fields = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"{line} HTTP/1.1\r\n{fields}\r\n{body}"


def conversations():
    key, objects = "/bucket/folder/key", "/storage/v1/b/bucket/o"
    named, upload = f"{objects}/folder%2Fkey", f"/upload{objects}?uploadType="
    part = "<Part><PartNumber>1</PartNumber><ETag>x</ETag></Part>"
    related = '--b\r\n\r\n{"name": "k"}\r\n--b\r\nA: b\r\n\r\nbytes\r\n--b--'
    return [
        request(f"GET {key}", range="bytes=2-4", if_none_match='"x"') + request(f"HEAD {key}"),
        request("GET /bucket/link/private") + request("PUT /bucket/link/new", "x"),
        request("GET /bucket?list-type=2&prefix=f&delimiter=/&max-keys=1&encoding-type=url"),
        request("PUT /other") + request("GET /") + request("DELETE /other"),
        request("PUT /bucket/a/b", "1;s\r\nx\r\n0\r\n\r\n", content_encoding="aws-chunked"),
        request(
            "PUT /bucket/summed",
            "1\r\nx\r\n0\r\nx-amz-checksum-crc32c:qTxfkw==\r\n\r\n",
            content_encoding="aws-chunked",
            x_amz_trailer="x-amz-checksum-crc32c",
            x_amz_meta_name="value",
        )
        + request("GET /bucket/summed", x_amz_checksum_mode="ENABLED"),
        request("PUT /bucket/hashed", "x", x_goog_hash="crc32c=qTxfkw==", content_md5="AA=="),
        "PUT /bucket/c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
        request("PUT /bucket/copy", x_amz_copy_source=key) + request(f"DELETE {key}"),
        request("POST /bucket?delete", "<Delete><Object><Key>folder/key</Key></Object></Delete>"),
        request("POST /bucket/k?uploads")
        + request("PUT /bucket/k?uploadId=ID&partNumber=1", "bytes")
        + request("GET /bucket/k?uploadId=ID")
        + request(
            "POST /bucket/k?uploadId=ID",
            f"<CompleteMultipartUpload>{part}</CompleteMultipartUpload>",
        )
        + request("GET /bucket?uploads")
        + request("DELETE /bucket/k?uploadId=ID"),
        request(f"GET {objects}?prefix=f&delimiter=/&maxResults=1&startOffset=a&endOffset=z"),
        request(f"GET {named}?alt=media&ifGenerationNotMatch=1") + request(f"DELETE {named}"),
        request(f"POST {objects}/k/compose", '{"sourceObjects": [{"name": "folder/key"}]}'),
        request(f"POST {named}/rewriteTo/b/bucket/o/k") + request(f"POST {named}/moveTo/o/m"),
        request(f"POST {upload}multipart", related) + request(f"POST {upload}media&name=m", "x"),
        request(f"POST {upload}resumable", '{"name": "k"}')
        + request(f"PUT {upload}resumable&upload_id=ID", "ab", content_range="bytes 0-1/*")
        + request(f"PUT {upload}resumable&upload_id=ID", "c", content_range="bytes 2-2/3"),
    ]


def seeds():
    gcs_object = {"name": "a/b", "size": "3", "generation": "17"}
    return {
        "safetensors": safetensors_files(),
        "shard-index": [{"metadata": {"total_size": 1}, "weight_map": {"w": "a/1.safetensors"}}],
        "pickle": pickles(),
        "zip": [*torch_archives(), written(zip64_archive)],
        "dcp-metadata": dcp_metadata(),
        "old-torch": old_torch_files(),
        "dcp-folder": dcp_folders(),
        "saved-offsets": [{"w": {"saved_offsets": [2, 0]}, "scalar": {"saved_offsets": []}}],
        "file-names": [
            "fp16\nmodel.fp16-00001-of-00002.safetensors\nmodel.safetensors.index.fp16.json\n"
            "pytorch_model-00002-of-00002.fp16.bin\nshard-00002-model-00001-of-00001.safetensors"
        ],
        "sharding-spec": [sharding_spec()],
        "tar": tar_shards(),
        "url-table": [
            'url,label\ns3://bucket/a.jpg,3\n"b ""c"".png",-1\n',
            "\ufeffA title\r\n\r\nLabel;Image URL\r\ncat;a.jpg\r\n;\r\n",
            "a.jpg\tcat\n",
        ],
        "manifest": manifests(),
        "pattern": ["a/**/[b-d]?-{08..10}.{tar,x}\na/e/c1-09.tar", "train-*\ntrain-1/a.jpg"],
        "cell": ["-1.5e3", "007", '{"a": [1, NaN, true, "é"]}', "[0.5, 2]", '"text"'],
        "image": images(),
        "jpeg": baseline_jpegs(),
        "s3-reply": [
            "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>"
            "<NextContinuationToken>t</NextContinuationToken><Contents><Key>a%2Bb</Key>"
            '<Size>3</Size><ETag>"e"</ETag></Contents><CommonPrefixes><Prefix>c/</Prefix>'
            "</CommonPrefixes></ListBucketResult>",
            "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>",
            "<ListMultipartUploadsResult><Upload><Key>key</Key><UploadId>1</UploadId></Upload>"
            "</ListMultipartUploadsResult>",
        ],
        "gcs-reply": [
            gcs_object,
            {"kind": "storage#objects", "items": [gcs_object], "prefixes": ["c/"]},
        ],
        "http-text": [
            "https://user:word@store.invalid:8/a%2Fb?c=d#e",
            "bytes 0-9/10",
            '</a?cursor=1>; rel="next", </b>; rel=last',
            "datasets/owner/name@refs/pr/1/folder/file",
        ],
        "route": [
            "https://a.store.invalid:8/k\nhttp://user:p#w@proxy.invalid:3128/\n.b.invalid, c:80",
            "http://[2001:db8::1]/k\nproxy.invalid\n192.0.2.0/24,2001:db8::/32",
        ],
        "secrets": ["https://me:pass%2Fword@h/k?X-Amz-Signature=abcdef012\ntoken\nnot abcdef012"],
        "hub-lookups": [
            {
                "store": "http://hub.invalid hf://owner/name/",
                "commit": "c1",
                "files": {
                    "a": {"url": "http://cdn.invalid/a", "version": "c1", "size": 3, "sha256": ""}
                },
                "listings": {"true 0 ": {"folders": ["b/"], "sizes": {"a": 3}}},
            }
        ],
        "cache-entry": [struct.pack("<3Q", 0, 5, 2) + b"v1bytes"],
        "server": conversations(),
        "suite": [
            *(path.read_text() for path in sorted(ROOT.glob("suites/*.yaml"))),
            "cases:\n- &base {workload: weights, source: 'model:tiny', ranks: [1, 2]}\n"
            "- <<: *base\n  loaders: [ceiling, {name: mine, command: [a, b]}]\n"
            "  store_options: {region: r}\n",
        ],
        "flag-value": ["throttle=5%,stall=1%:5s,mixed=0.1:20ms,seed=7", "1.5 GiB", "30ms", "5_000"],
    }


def main(folder):
    for target, inputs in seeds().items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(inputs):
            text = json.dumps(seed) if isinstance(seed, dict) else seed
            data = text.encode() if isinstance(text, str) else text
            (folder / target / str(number)).write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
