"""The `streamer` arm of the weights benchmark: Run:ai Model Streamer."""

import os

from headrace.bench import clients
from headrace.bench.driver import Message, Setup, Unsupported
from headrace.bench.weights import WeightsDriver


def configure(setup: Setup) -> None:
    """Sets the streamer's variables for this case, or skips the arm."""
    scheme = clients.split_url(setup.url)[0]
    if scheme not in ("", "s3"):
        raise Unsupported(f"this arm reads local files and s3://, not {scheme}://")
    if setup.params["device"] != "cpu":
        raise Unsupported("on GPUs the streamer needs NCCL, and this arm has gloo")
    clients.export_storage_options(setup)
    # Without this it does not split and broadcast on gloo.
    os.environ.setdefault("RUNAI_STREAMER_DIST", "1")
    if "streamer_concurrency" in setup.params:
        os.environ["RUNAI_STREAMER_CONCURRENCY"] = str(setup.params["streamer_concurrency"])
    if os.environ.get("AWS_ENDPOINT_URL"):
        os.environ.setdefault("RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING", "0")
    if clients.is_set(setup, "anonymous"):
        os.environ["RUNAI_STREAMER_S3_UNSIGNED"] = "1"

    import runai_model_streamer_s3  # noqa: F401


class Streamer(WeightsDriver):
    """Streams whole tensors, all files in one call, and copies this rank's slices out of them."""

    packages = ("torch", "runai-model-streamer", "runai-model-streamer-s3")

    def __init__(self, setup: Setup) -> None:
        configure(setup)
        import runai_model_streamer

        super().__init__(setup)
        scheme, bucket, _ = clients.split_url(setup.url)
        prefix = f"s3://{bucket}/" if scheme else ""
        self.paths = [prefix + file["key"] for file in setup.message["files"]]
        # Kept open, so that it has its clients and connections from one run to the next.
        self.streamer = runai_model_streamer.SafetensorsStreamer().__enter__()

    def run(self) -> Message:
        # Borrowed views spare it a copy of each whole tensor.
        self.streamer.stream_files(
            self.paths,
            is_distributed=self.setup.params["share"],
            tensor_names=self.slices.keys(),
            owned=False,
        )
        streamed = self.streamer.get_tensors()
        self.hold({name: self.copy_of(whole[self.slices[name]]) for name, whole in streamed})
        return {}

    def close(self) -> None:
        self.streamer.__exit__(None, None, None)
