import itertools
import os
import sys

import psutil
import pytest
from servers import ChatServer, PangramServer
from support import QUALITY, QUICK, STYLE, TOPICS, get_player_path, make_corpus

import arena
from arena.core.players.registry import Spec, build, load_player_class
from arena.eval.gate import meaning
from arena.ui.cli.app import main

os.environ["HF_HUB_OFFLINE"] = "1"  # a test that would download a model fails


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path_factory):
    """No test sees a real key, a real service or the user's cache."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "PANGRAM_", "CLAUDE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ARENA_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def stub_default_nli_model(monkeypatch):
    """Tests download no model, so the gate's default NLI model finds every claim entailed."""
    predict_claims = meaning.predict_claims

    def predict_with_stub(model, claims):
        return (
            dict.fromkeys(claims, (1, 0)) if model == meaning.DEFAULT_MODEL else predict_claims(model, claims)
        )

    monkeypatch.setattr(meaning, "predict_claims", predict_with_stub)


@pytest.fixture
def server():
    with ChatServer() as running:
        yield running


@pytest.fixture
def provider(server, monkeypatch):
    """The same server, standing in for both providers."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    for name in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{name}_API_KEY", f"sk-secret-{name.lower()}")
    return server


@pytest.fixture
def pangram(monkeypatch):
    with PangramServer() as running:
        monkeypatch.setenv("PANGRAM_BASE_URL", running.url)
        monkeypatch.setenv("PANGRAM_API_KEY", running.key)
        yield running


@pytest.fixture
def assert_no_process_leak():
    earlier = set(psutil.Process().children(recursive=True))  # such as another test's idle workers
    yield
    assert set(psutil.Process().children(recursive=True)) <= earlier


@pytest.fixture
def sandbox():
    from arena.models.sandbox.probe import is_sandbox_available

    if not is_sandbox_available():
        if os.environ.get("CI"):
            pytest.fail("CI must have a working sandbox")
        pytest.skip("bubblewrap does not work here")


@pytest.fixture(scope="session")
def corpus():
    return make_corpus()


@pytest.fixture(scope="session")
def corpus_file(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.csv"
    corpus.to_csv(path, index=False)
    return path


@pytest.fixture
def play(corpus_file, tmp_path):
    """Plays a small, quick game into a new directory."""
    directories = (tmp_path / f"run-{number}" for number in itertools.count())

    def play(settings=None, **options):
        quick = QUICK if "evader" not in options else {"resamples": 50}
        options = {"corpus": corpus_file, "rounds": 1, "out": next(directories)} | options
        return arena.play(settings=quick | (settings or {}), **options)

    return play


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, from an empty directory."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["arena", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return cli


@pytest.fixture
def spy_log():
    """What the spies in players.py were shown."""
    log = load_player_class("detector", get_player_path("Spy")).log
    log.clear()
    return log


@pytest.fixture(scope="session")
def tokenizer():
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "We", "the", "of", "and", "each", ".", *TOPICS]
    words += [word for pair in STYLE + QUALITY for word in pair]
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 2), ("[SEP]", 3)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="[PAD]",
        unk_token="[UNK]",
        mask_token="[UNK]",
        eos_token="[SEP]",
        model_max_length=64,
        chat_template="{{ messages[0].content }}",
    )


def save_model(tmp_path_factory, tokenizer, auto_class, config):
    import torch

    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp(config.model_type)
    auto_class.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, tokenizer):
    """A real DistilBERT, small and untrained."""
    from transformers import AutoModel, DistilBertConfig

    config = DistilBertConfig(
        vocab_size=len(tokenizer), dim=32, hidden_dim=64, n_layers=1, n_heads=2, max_position_embeddings=64
    )
    return save_model(tmp_path_factory, tokenizer, AutoModel, config)


@pytest.fixture(scope="session")
def tiny_modernbert(tmp_path_factory, tokenizer):
    from transformers import AutoModelForMaskedLM, ModernBertConfig

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    token_ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    config = ModernBertConfig(vocab_size=len(tokenizer), **sizes, **token_ids)
    return save_model(tmp_path_factory, tokenizer, AutoModelForMaskedLM, config)


@pytest.fixture(scope="session")
def tiny_llm(tmp_path_factory, tokenizer):
    return save_llama(tmp_path_factory, tokenizer, layers=2)


@pytest.fixture(scope="session")
def other_llm(tmp_path_factory, tokenizer):
    return save_llama(tmp_path_factory, tokenizer, layers=1)


@pytest.fixture(scope="session")
def tiny_classifier(tmp_path_factory, tokenizer, tiny_encoder, corpus):
    """The tiny encoder, trained on the made-up corpus and saved as a hub's classifier would be."""
    backbone = {"name": tiny_encoder, "learning_rate": 3e-3, "precision": "float32"}
    detector, directory = (
        build("detector", Spec("supervised", backbone=backbone)),
        tmp_path_factory.mktemp("trained"),
    )
    detector.fit(*(list(corpus.text[corpus.label == label][:100]) for label in ("human", "ai")))
    detector.save(directory)
    return str(directory / "0")


@pytest.fixture(scope="session")
def tiny_masked_lm(tmp_path_factory, tokenizer):
    from transformers import AutoModelForMaskedLM, BertConfig

    config = BertConfig(vocab_size=len(tokenizer), hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    return save_model(tmp_path_factory, tokenizer, AutoModelForMaskedLM, config)


def save_llama(tmp_path_factory, tokenizer, layers):
    """A real Llama with grouped attention, small and untrained."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        initializer_range=0.5,
        bos_token_id=2,
        eos_token_id=3,
    )
    return save_model(tmp_path_factory, tokenizer, AutoModelForCausalLM, config)
