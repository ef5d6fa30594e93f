"""The `streamer` arm of the weights benchmark: Run:ai Model Streamer."""

import os

import torch

from headrace.bench import clients
from headrace.bench.driver import Message, Setup, Unsupported
from headrace.bench.weights import WeightsDriver

SETTINGS = {
    # Without this it does not split and broadcast on gloo.
    "RUNAI_STREAMER_DIST": "1",
}
"""The fastest that a sweep found. The user's own variables take precedence."""


class Streamer(WeightsDriver):
    """Streams whole tensors, all files in one call, and copies this rank's slices out of them."""

    packages = ("torch", "runai-model-streamer", "runai-model-streamer-s3")

    def __init__(self, setup: Setup) -> None:
        scheme, bucket, _ = clients.split_url(setup.url)
        if scheme not in ("", "s3"):
            raise Unsupported(f"this arm reads local files and s3://, not {scheme}://")
        clients.export_storage_options(setup)
        for name, value in SETTINGS.items():
            os.environ.setdefault(name, value)
        if "streamer_concurrency" in setup.params:
            os.environ["RUNAI_STREAMER_CONCURRENCY"] = str(setup.params["streamer_concurrency"])
        if os.environ.get("AWS_ENDPOINT_URL"):
            os.environ.setdefault("RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING", "0")
        if clients.is_set(setup, "anonymous"):
            os.environ["RUNAI_STREAMER_S3_UNSIGNED"] = "1"

        import runai_model_streamer
        import runai_model_streamer_s3  # noqa: F401

        super().__init__(setup)
        self.library = runai_model_streamer
        prefix = f"s3://{bucket}/" if scheme else ""
        self.paths = [prefix + file["key"] for file in setup.message["files"]]

    def run(self) -> Message:
        tensors = {}
        with self.library.SafetensorsStreamer() as streamer:
            # Borrowed views spare it a copy of each whole tensor.
            streamer.stream_files(
                self.paths,
                is_distributed=self.setup.params["share"],
                tensor_names=self.slices.keys(),
                owned=False,
            )
            for name, whole in streamer.get_tensors():
                part = whole[self.slices[name]]
                tensors[name] = part.clone(memory_format=torch.contiguous_format)
        self.tensors = tensors
        return {}
