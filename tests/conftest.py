"""Tiny models with random weights, a scripted server, and caches that no test shares with another."""

import csv
import os
from pathlib import Path

import dspy
import pytest
import torch
import transformers
from hypothesis import settings
from scripted import Server
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import carp
from carp import hardware
from carp.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TICKETS = Path(carp.__file__).parent / "data" / "tickets"
CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


@pytest.fixture(scope="session", autouse=True)
def plain_machine(tmp_path_factory):
    home = tmp_path_factory.mktemp("caches")
    for name in ("CARP_DATA_DIR", "CARP_API_KEY", "OPENAI_API_KEY"):
        os.environ.pop(name, None)
    os.environ.update(CARP_CACHE_DIR=str(home / "carp"), DSPY_CACHEDIR=str(home / "dspy"))
    os.environ.setdefault("CARP_DEVICE", "cpu")
    os.environ["CARP_NUMBERBATCH_URL"] = "unset://numberbatch"


@pytest.fixture(autouse=True)
def fresh_cache():
    dspy.configure_cache(enable_disk_cache=False)


@pytest.fixture
def serve():
    servers = []
    yield lambda script: servers.append(Server(script)) or servers[-1]
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its exit code, output and errors."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tickets():
    with (TICKETS / "train.csv").open() as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def tokenizer_for(texts, wrap):
    special = ["<s>", "<pad>", "</s>", "<mask>", "<|im_start|>", "<|im_end|>"]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=800, special_tokens=special, initial_alphabet=alphabet)
    )
    if wrap:
        core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    names = {"pad_token": "<pad>", "eos_token": "</s>", "mask_token": "<mask>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, model_max_length=512, **names)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, tickets):
    """Gives the folder of a tiny model of a named architecture."""
    root = tmp_path_factory.mktemp("models")
    t = transformers
    ids = {"vocab_size": 800, "pad_token_id": 1, "eos_token_id": 2, "bos_token_id": 0}
    decoder = SMALL | ids | {"num_key_value_heads": 2, "max_position_embeddings": 2048, "initializer_range": 0.3}
    kinds = {
        "bert": lambda: t.BertForMaskedLM(t.BertConfig(**SMALL, **ids)),
        "llama": lambda: t.LlamaForCausalLM(t.LlamaConfig(**decoder)),
        "sliding": lambda: t.MistralForCausalLM(t.MistralConfig(**decoder, sliding_window=6)),
        "gpt2": lambda: t.GPT2LMHeadModel(t.GPT2Config(n_embd=32, n_layer=2, n_head=4, **ids)),
        "recurrent": lambda: t.Lfm2ForCausalLM(t.Lfm2Config(**decoder, layer_types=["conv", "full_attention"])),
        "t5": lambda: t.T5ForConditionalGeneration(
            t.T5Config(d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, decoder_start_token_id=1, **ids)
        ),
    }

    def build(kind, seed=0):
        folder = root / str(seed) / kind
        if not folder.exists():
            torch.manual_seed(seed)
            kinds[kind]().save_pretrained(folder)
            tokenizer = tokenizer_for([f" {text}" for text, _ in tickets], wrap=kind in ("bert", "t5"))
            tokenizer.chat_template = CHAT if kind == "llama" else None
            tokenizer.save_pretrained(folder)
        return str(folder)

    return build


@pytest.fixture
def scripted(serve):
    """Gives a program without demos whose LM follows a script, and that LM's server."""

    def build(script, labels=("yes", "no"), program="vanilla", **options):
        server = serve(script)
        return carp.compile(labels=list(labels), program=program, **server.lm, **{"votes": 1} | options), server

    return build


@pytest.fixture
def full_precision(monkeypatch):
    monkeypatch.setenv("CARP_PRECISION", "fp32")
    hardware.float_type.cache_clear()
    yield
    hardware.float_type.cache_clear()
