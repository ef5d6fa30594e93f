"""The examples for transformers, PEFT and diffusers, on MinIO and against the stock loaders."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers as tf
from conftest import PROGRAM, ROOT
from hf_models import TEXT, assert_same_model, logits_of, new_model, new_tokenizer
from PIL import Image
from states import assert_same

import headrace as hr
import headrace.torch as hrt

pytestmark = [
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]

Causal = tf.AutoModelForCausalLM
PROMPT = "the water turns the wheel"


def run_example(name, *args, environment=()):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *map(str, args)])
        for variable, value in dict(environment).items():
            patch.setenv(variable, value)
        return runpy.run_path(str(ROOT / "examples" / name))


def variables_of(minio):
    return {f"AWS_{name.upper()}": value for name, value in minio.items()}


@pytest.fixture
def upload(cli, minio, monkeypatch, tmp_path):
    """Saves things into the folder `name` of `tmp_path`, and returns the URL of a copy."""
    for name, value in variables_of(minio).items():
        monkeypatch.setenv(name, value)

    def upload(name, *things):
        for thing in things:
            thing.save_pretrained(tmp_path / name)
        cli("cp", tmp_path / name, f"s3://test/{tmp_path.name}/{name}")
        return f"s3://test/{tmp_path.name}/{name}"

    return upload


def continued(model, tokenizer):
    inputs = tokenizer(PROMPT, return_tensors="pt")
    return tokenizer.decode(model.generate(**inputs, max_new_tokens=8, do_sample=False)[0]) + "\n"


def test_a_model_and_its_tokenizer_continue_a_text(upload, capsys):
    model, tokenizer = new_model("dense"), new_tokenizer()
    run_example("load_transformers.py", upload("model", model, tokenizer), PROMPT)
    assert capsys.readouterr().out == continued(model, tokenizer)


def test_a_model_from_the_hub_continues_a_text(capsys):
    name = "distilbert/distilgpt2"
    loaded = run_example("load_transformers.py", f"hf://{name}", PROMPT)["model"]
    stock = Causal.from_pretrained(name)
    assert capsys.readouterr().out == continued(stock, tf.AutoTokenizer.from_pretrained(name))
    assert_same_model(loaded, stock)


def test_an_adapter_finds_its_base_in_the_bucket(upload):
    import peft

    base_url = upload("base", new_model("dense"))
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False
    )
    tuned = peft.get_peft_model(hrt.from_pretrained(Causal, base_url), lora).eval()
    assert not torch.equal(logits_of(tuned), logits_of(new_model("dense")))
    url = upload("adapter", tuned, new_tokenizer())

    loaded = run_example("load_transformers.py", url, PROMPT)["model"]
    assert_same(logits_of(loaded), logits_of(tuned))
    wrapped = peft.PeftModel.from_pretrained(new_model("dense"), hr.download(url))
    assert_same(logits_of(wrapped), logits_of(tuned))


def new_pipeline():
    import diffusers

    torch.manual_seed(0)
    text = {name: size for name, size in TEXT.items() if name != "num_key_value_heads"}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D"],
        block_out_channels=[32],
        layers_per_block=1,
        cross_attention_dim=TEXT["hidden_size"],
    )
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=[32]),
        text_encoder=tf.CLIPTextModel(tf.CLIPTextConfig(**text, bos_token_id=1, eos_token_id=2)),
        tokenizer=new_tokenizer(),
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


@pytest.mark.parametrize("max_shard_size", ["5GB", "300KB"])
def test_a_pipeline_draws_the_same_picture(upload, tmp_path, max_shard_size, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    pipeline = new_pipeline()
    pipeline.save_pretrained(tmp_path / "model", max_shard_size=max_shard_size)
    run_example("load_diffusers.py", upload("model"), PROMPT, tmp_path / "a.png", "--steps", 2)
    [stock] = pipeline(PROMPT, num_inference_steps=2, generator=torch.manual_seed(0)).images
    assert Image.open(tmp_path / "a.png").tobytes() == stock.tobytes()
    cached = Path(os.environ["HEADRACE_CACHE"]).rglob("*model*.safetensors")
    assert not any(file.stat().st_size for file in cached if "adapter" not in file.name)


def export_on_this_rank(source, destination, environment):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist, "destroy_process_group", lambda: None)  # Later tests use it.
        run_example("export_fsdp.py", source, destination, environment=environment)


def test_a_sharded_model_is_trained_and_exported(upload, minio, on_all_ranks):
    model, tokenizer = new_model("dense"), new_tokenizer()
    url = upload("model", model, tokenizer)
    environment = variables_of(minio) | {"WORLD_SIZE": "4"}
    on_all_ranks(export_on_this_rank, url, f"{url}-tuned", environment)

    folder = hr.download(f"{url}-tuned")
    tokens = tf.AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
    model(tokens, labels=tokens).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    exported = Causal.from_pretrained(folder).state_dict()
    torch.testing.assert_close(exported, model.bfloat16().state_dict())


def test_a_training_checkpoint_is_exported_without_python(upload, tmp_path):
    base_url, trained = upload("base", new_model("dense").bfloat16()), new_model("dense", seed=1)
    state = {"model": trained.state_dict(), "optimizer": {"moments": torch.ones(3)}, "step": 9}
    dcp.save(state, checkpoint_id=tmp_path / "step-9", no_dist=True)
    command = [ROOT / "examples/export_checkpoint.sh", upload("step-9"), base_url, tmp_path / "out"]
    path = f"{Path(PROGRAM).parent}:{os.environ['PATH']}"
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True)
    exported = Causal.from_pretrained(tmp_path / "out")
    assert_same(exported.state_dict(), trained.bfloat16().state_dict())
