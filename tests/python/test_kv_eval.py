import json
import random
from types import SimpleNamespace

import pytest
from tiny_models import VOCABULARY, tiny_model, torch, transformers

import rotaq
from rotaq.cli import main
from rotaq.kv_eval import answers, contenders, fidelity, longbench, needles
from rotaq.kv_eval.references import KIVI, PolarQuant
from rotaq.kv_eval.subject import Subject


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A saved model whose tokens are characters."""
    from tokenizers import Tokenizer, decoders, models

    path = tmp_path_factory.mktemp("model")
    letters = ["\0", "\n", *map(chr, range(32, 30 + VOCABULARY))]
    core = Tokenizer(models.BPE({c: i for i, c in enumerate(letters)}, [], unk_token="\0"))
    core.decoder = decoders.Fuse()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(path)
    tiny_model(head_dim=32).save_pretrained(path)
    (path / "text.txt").write_text("".join(random.Random(0).choices(letters[1:], k=3000)))
    return path


@pytest.fixture(scope="module")
def subject(folder):
    return Subject.load(str(folder), folder / "text.txt", "float32")


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(["--threads", "1", "kv-eval", *map(str, arguments)])
    rotaq.set_num_threads(0)
    return exit.value.code, *capsys.readouterr()


def test_the_command_measures_everything(folder, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    options = ["--context", 512, "--passages", 1, "--bits", "8,3/2", "--json"]
    options += ["--quantizer", "rotaq.kv_eval.references:KIVI", "--plot", tmp_path / "grid.png"]
    status, out, err = run(capsys, folder, *options)
    assert status == 0, err
    predictions, grid, speed = (table["rows"] for table in json.loads(out))
    names = ["uncompressed", "rotaq 8", "rotaq 3/2", "KIVI 8", "KIVI 2.5"]
    assert [row["cache"] for row in predictions] == [row["cache"] for row in grid] == names
    plain, fine, coarse = predictions[:3]
    assert (plain["bits_a_value"], plain["kl_divergence"], plain["top-1_agreement"]) == (16, 0, 1)
    assert 0 < 100 * fine["kl_divergence"] < coarse["kl_divergence"]
    assert 2.5 < coarse["bits_a_value"] < fine["bits_a_value"]
    assert [row["cache"] for row in speed] == names[:3]
    assert all(row["tokens/s"] > 0 for row in speed)
    assert (tmp_path / "grid.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--bits", "four"], "widths such as"),
        (["--bits", "1"], "from 2 to 8"),
        (["--measure", "all"], "--measure takes"),
        (["--context", 5000], "at most 2,048 tokens"),
        (["--context", 100], "would stay exact"),
        (["--quantizer", "pathlib:Path"], "roundtrip"),
        (["--passages", 10_000], "the text has"),
    ],
)
def test_the_command_names_bad_options(folder, capsys, options, words):
    status, _, err = run(capsys, folder, "--text", folder / "text.txt", *options)
    assert status == 1
    assert words in err


class Erase:
    def roundtrip(self, keys, values):
        return 0 * keys, 0 * values, 0


def test_perplexity_is_the_models_loss_and_scored_tokens_read_the_quantized_ones(subject):
    erased = contenders.simulated("erased", Erase(), exact_first=0, exact_recent=0)
    plain, empty = fidelity.measure(subject, [erased], 512, 1).rows
    ids = torch.tensor(subject.passages(512, 1))
    loss = subject.model(ids, labels=ids.masked_fill(torch.arange(512) <= 384, -100)).loss
    assert plain["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)
    assert empty["KL divergence"] > 0.1
    assert empty["bits a value"] < 2  # What is left of an unfinished block.


class Copier:
    """A model that continues the last 20 tokens as they went on before, as far as it remembers."""

    def __init__(self, model):
        self.config = model.config

    def __call__(self, ids, cache, **others):
        states = ids[:, None, :, None].float()
        tokens = bytes(cache.update(states, states, 0)[0].flatten().int().tolist())
        ends = range(len(tokens) - ids.shape[1] + 1, len(tokens) + 1)
        places = [tokens.find(tokens[max(end - 20, 0) : end], 0, end - 1) + 20 for end in ends]
        guesses = torch.tensor([[tokens[min(place, len(tokens) - 1)] for place in places]])
        return SimpleNamespace(logits=torch.nn.functional.one_hot(guesses, VOCABULARY))


def test_needles_are_found_only_where_the_cache_keeps_them(subject):
    copier = Subject("copier", Copier(subject.model), subject.tokenizer, subject.text)
    forgetful = contenders.simulated("forgetful", Erase(), exact_first=0, exact_recent=450)
    plain, lossy = needles.measure(copier, [forgetful], [1000], 2).rows
    assert plain["found"] == 1
    assert [lossy[f"at {depth}%"] for depth in needles.DEPTHS] == [0, 0, 0, 1, 1]


def test_longbench_scores_what_the_model_generates(subject, folder, tmp_path, capsys):
    row = {"context": subject.text[:400], "input": "x = ", "dataset": "lcc_e"}
    ids = torch.tensor([subject.ids(row["context"] + row["input"])])
    said = subject.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=64)
    lines = subject.tokenizer.decode(said[0, ids.shape[1] :]).lstrip("\n").split("\n")
    first = next((line for line in lines if not any(m in line for m in ("`", "#", "//"))), "")
    path = tmp_path / "task.jsonl"
    rows = [{**row, "answers": ["\t", first]}, {**row, "answers": ["\t"]}]
    path.write_text("\n".join(map(json.dumps, rows)))
    status, out, err = run(capsys, folder, "--longbench", path, "--bits", "2", "--json")
    assert status == 0, err
    assert json.loads(out)[0]["rows"][0]["score"] == 50

    path.write_text(json.dumps(rows[0]) + '\n\n{"context": "no more"}')
    with pytest.raises(ValueError, match="line 3"):
        longbench.read(path, 10)


def test_scores_of_answers():
    assert answers.word_overlap("The Eiffel tower!", "eiffel") == pytest.approx(2 / 3)
    assert answers.word_overlap("北京大学", "北京") == pytest.approx(2 / 3)
    assert answers.word_overlap("", "") == 0
    assert answers.rouge_l("a b c d", "d a x c") == 0.5
    assert answers.number_share("Paragraph 12, or 3", "Paragraph 12") == 0.5
    assert answers.code_likeness("\n# note\nreturn ab\nmore", "return ac") == pytest.approx(8 / 9)
    score = answers.class_share(["City", "Other", "Other place"])
    assert [score(a, "Other place") for a in ("Other place", "City, Other place", "Other")] == [
        1,
        0.5,
        0,
    ]


def distortion(quantizer, keys, values):
    *decoded, size = quantizer.roundtrip(keys, values)
    errors = [float((d - x).square().mean()) for d, x in zip(decoded, (keys, values), strict=True)]
    return *errors, 8 * size / (keys.numel() + values.numel())


def test_kivi_shrugs_off_an_offset_in_a_channel_of_keys_but_not_of_values():
    tokens = torch.randn(4, 64, 64, generator=torch.Generator().manual_seed(0))
    tokens[:, :, ::32] += 50
    key_error, value_error, bits = distortion(KIVI(4), tokens, tokens)
    assert bits == 5
    assert key_error < 0.007
    assert value_error > 0.5


def test_polarquant_has_the_papers_widths():
    tokens = torch.randn(4, 64, 64, generator=torch.Generator().manual_seed(0))
    assert PolarQuant().widths == (4, 2, 2, 2)
    error, _, bits = distortion(PolarQuant(), tokens, tokens)
    assert bits == 3.875
    assert 4**-3.875 < error < 0.04
    assert distortion(PolarQuant(5), tokens, tokens)[0] < error / 3
