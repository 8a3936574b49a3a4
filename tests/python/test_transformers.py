import copy
from functools import partial

import pytest
from tiny_models import FAMILIES, random_ids, tiny_model, torch, transformers

import rotaq
from rotaq.transformers import CompressedCache

# Nearly all tokens are coded, finely enough to tell a wrong mask or order from the codes' error.
fine_cache = partial(CompressedCache, key_bits=8, value_bits=8, exact_first=1, exact_recent=2)
CLOSE = 0.03


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def error(seen, right):
    return float((seen - right).norm() / right.norm())


def in_chunks(model, cache, ids, sizes, mask=None):
    logits, end = [], cache.get_seq_length()
    for chunk in ids.split(sizes, dim=1):
        end += chunk.shape[1]
        given = {}
        if mask is not None:
            positions = (mask[:, :end].cumsum(1) - 1).clamp(min=0)[:, -chunk.shape[1] :]
            given = {"attention_mask": mask[:, :end], "position_ids": positions}
        logits.append(model(chunk, cache=cache, **given).logits)
    return torch.cat(logits, dim=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prefix_a_chunk_and_single_tokens_give_the_usual_logits(family):
    model, ids = tiny_model(family), random_ids(803)
    sizes = [300, 500, 1, 1, 1]
    right = in_chunks(model, transformers.DynamicCache(config=model.config), ids, sizes)
    seen = in_chunks(model, fine_cache(model), ids, sizes)
    assert error(seen[:, :300], right[:, :300]) < 1e-3
    assert 1e-4 < error(seen[:, 300:], right[:, 300:]) < CLOSE
    assert error(seen[:, -3:], right[:, -3:]) < CLOSE
    # The model is as it was for other caches.
    again = in_chunks(model, transformers.DynamicCache(config=model.config), ids, sizes)
    assert torch.equal(again, right)


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
def test_half_precision_adds_no_more_than_its_own_noise(kind):
    model, ids = tiny_model(), random_ids(200)
    right = model(ids).logits
    noise = error(model.to(kind)(ids).logits, right)
    seen = in_chunks(model, fine_cache(model), ids, [190, 9, 1])
    assert seen.dtype == kind
    assert error(seen, right) < noise + 0.01


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 2},
        {"prefill_chunk_size": 37},
        {"prompt_lookup_num_tokens": 4},
        {"assistant_model": "another"},
    ],
    ids=["greedy", "sampling", "chunks", "lookup", "assisted"],
)
def test_generate_scores_each_token_as_the_model_does(family, options):
    model, ids = tiny_model(family), random_ids(50).repeat(1, 3)
    if "assistant_model" in options:
        options = {"assistant_model": tiny_model(family, seed=1)}
    cache = fine_cache(model)
    out = model.generate(
        ids,
        cache=cache,
        max_new_tokens=50,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    assert cache.get_seq_length() == 199
    mask = torch.ones_like(out.sequences)
    right = model(out.sequences, attention_mask=mask).logits[:, 149:-1]
    assert error(torch.stack(out.logits, dim=1), right) < CLOSE


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_generate_takes_it_by_the_older_name_too():
    model = tiny_model()
    cache = CompressedCache(model)
    model.generate(random_ids(5), past_key_values=cache, max_new_tokens=3)
    assert cache.get_seq_length() == 7


def test_beams_are_reordered_in_the_coded_and_the_exact_part():
    model, ids = tiny_model(), random_ids(10)
    options = {"output_scores": True, "return_dict_in_generate": True, "length_penalty": 0.0}
    out = model.generate(ids, cache=fine_cache(model), num_beams=3, max_new_tokens=80, **options)
    assert len(out.beam_indices.unique()) > 1
    seen = model.compute_transition_scores(out.sequences, out.scores, out.beam_indices)
    logits = model(out.sequences).logits[:, 9:-1]
    right = logits.log_softmax(-1).gather(-1, out.sequences[:, 10:, None])[..., 0]
    assert error(seen, right) < CLOSE


def test_rows_can_be_repeated_selected_and_cropped():
    model, ids = tiny_model(), random_ids(200, batch=2)
    cache = fine_cache(model)
    model(ids, cache=cache)
    cache.batch_repeat_interleave(2)
    cache.batch_select_indices(torch.tensor([3, 2, 0]))
    cache.crop(-100)
    more = random_ids(5, batch=3, seed=1)
    right = model(torch.cat([ids[[1, 1, 0], :100], more], dim=1)).logits[:, 100:]
    assert error(model(more, cache=cache).logits, right) < CLOSE
    cache.reset()
    assert error(model(ids, cache=cache).logits, model(ids).logits) < 1e-3


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
def test_a_left_padded_row_is_as_when_alone(family):
    model, ids = tiny_model(family), random_ids(300, batch=2)
    mask = torch.ones_like(ids)
    mask[1, :130] = 0
    together, alone = fine_cache(model), fine_cache(model)
    seen = in_chunks(model, together, ids, [100, 198, 1, 1], mask)
    assert error(seen[1, 130:], in_chunks(model, alone, ids[1:, 130:], [168, 1, 1])[0]) < CLOSE
    assert error(seen[0], model(ids[:1]).logits[0]) < CLOSE
    assert seen.isfinite().all()

    # Other ids under the padding change no stored byte.
    ids[1, :130] = 5
    other = fine_cache(model)
    in_chunks(model, other, ids, [100, 198, 1, 1], mask)
    for one, another in zip(together.layers, other.layers, strict=True):
        assert len(one.rows[1].cache) == 170
        assert one.rows[1].cache.to_bytes() == another.rows[1].cache.to_bytes()


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_chat_turns_of_a_batch_leave_padding_in_the_middle(family):
    model, ids = tiny_model(family), random_ids(260, batch=2)
    mask = torch.ones_like(ids)
    mask[0, :7] = mask[1, 80:100] = mask[0, 230:240] = 0
    sizes = [80, 160, 19, 1]
    right = in_chunks(model, transformers.DynamicCache(config=model.config), ids, sizes, mask)
    seen = in_chunks(model, fine_cache(model), ids, sizes, mask)
    assert error(seen[:, 7:], right[:, 7:]) < CLOSE


def test_a_second_turn_of_generate_crosses_the_sliding_window():
    model = tiny_model("mistral")
    cache = fine_cache(model)
    options = {"cache": cache, "max_new_tokens": 10, "return_dict_in_generate": True}
    first = model.generate(random_ids(70), **options).sequences
    turn = torch.cat([first, random_ids(400, seed=1)], dim=1)
    out = model.generate(turn, attention_mask=torch.ones_like(turn), output_logits=True, **options)
    assert error(torch.stack(out.logits, 1), model(out.sequences).logits[:, -11:-1]) < CLOSE
    assert cache.layers[0].rows[0].cache.start > 300
    with pytest.raises(ValueError, match="activate_past_recording"):
        cache.crop(-200)
    assert cache.get_seq_length() == 489


def test_layers_that_share_keys_read_them_from_the_codes():
    changes = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 90}
    changes["layer_types"] = ["sliding_attention", "full_attention"] * 2
    changes |= {"global_head_dim": 16, "vocab_size_per_layer_input": 97}
    model = tiny_model("gemma4_text", hidden_size_per_layer_input=8, **changes)
    ids = random_ids(202)
    assert error(in_chunks(model, fine_cache(model), ids, [200, 1, 1]), model(ids).logits) < 0.1


def test_widths_by_layer_and_sizes():
    model = tiny_model(head_dim=64)
    cache = CompressedCache(model, key_bits=[8, 2], value_bits=3)
    model(random_ids(1000), cache=cache)
    first, second = (layer.rows[0].cache for layer in cache.layers)
    assert (first.key_bits, second.key_bits, second.value_bits) == (8, 2, 3)
    assert cache.nbytes == first.nbytes + second.nbytes
    assert cache.uncompressed == {}
    cache.batch_repeat_interleave(4)
    assert cache.nbytes < 1.1 * (first.nbytes + second.nbytes)


def test_what_is_left_uncompressed_is_reported_and_counted(tmp_path):
    model = tiny_model("lfm2")
    cache = CompressedCache(model)
    model(random_ids(10), cache=cache)
    assert cache.uncompressed == {0: "LinearAttentionLayer"}
    assert "layers [0] uncompressed" in repr(cache)
    assert (
        cache.nbytes >= cache.layers[1].rows[0].cache.nbytes + cache.layers[0].conv_states[0].nbytes
    )
    with pytest.raises(ValueError, match="cannot store"):
        cache.save(tmp_path / "cache")


def test_a_saved_or_copied_cache_goes_on_as_the_original(tmp_path):
    model, ids = tiny_model("gemma2"), random_ids(400, batch=2)
    mask = torch.ones_like(ids)
    mask[1, :9] = 0
    cache = CompressedCache(model, key_bits=[3, 5], exact_recent=8)
    in_chunks(model, cache, ids[:, :300], [299, 1], mask)
    path = tmp_path / "cache"
    cache.save(path)
    others = [CompressedCache.load(path, model), copy.deepcopy(cache)]
    right = in_chunks(model, cache, ids[:, 300:], [99, 1], mask)
    for other in others:
        assert torch.equal(in_chunks(model, other, ids[:, 300:], [99, 1], mask), right)

    assert list(tmp_path.iterdir()) == [path]
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    cache.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ValueError, match="other layers"):
        CompressedCache.load(path, tiny_model())
    good = path.read_bytes()
    for bad in b"", good[:-30], good[:5000] + bytes(8) + good[5008:]:
        path.write_bytes(bad)
        with pytest.raises(rotaq.FormatError, match="damaged"):
            CompressedCache.load(path, model)


def test_a_forward_pass_may_track_gradients_but_not_return_them():
    model = tiny_model()
    with torch.enable_grad():
        logits = model(random_ids(5), cache=CompressedCache(model)).logits
        with pytest.raises(RuntimeError, match="no gradients"):
            logits.sum().backward()


def test_a_failed_call_leaves_every_layer_as_it_was():
    model, ids = tiny_model(), random_ids(10)
    mask = torch.ones_like(ids)
    mask[0, 0] = 0
    cache = CompressedCache(model)
    model(ids[:, :9], attention_mask=mask[:, :9], cache=cache)
    step = partial(model, cache=cache)
    with pytest.raises(ValueError, match="were padding"):
        step(ids[:, 9:])
    with pytest.raises(ValueError, match="holds 1 sequences"):
        step(ids[:, 9:].repeat(2, 1))
    with pytest.raises(ValueError, match="adds a bias"):
        step(ids[:, 9:], attention_mask=torch.full((1, 1, 1, 10), -0.5))
    with pytest.raises(ValueError, match="output_attentions"):
        step(ids[:, 9:], attention_mask=mask, output_attentions=True)
    model.model.layers[1].self_attn.v_proj.weight[0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        step(ids[:, 9:], attention_mask=mask)
    assert [layer.get_seq_length() for layer in cache.layers] == [9, 9]


def test_bad_options_fail_at_once():
    model = tiny_model()
    with pytest.raises(ValueError, match="3 widths for 2 layers"):
        CompressedCache(model, key_bits=[4, 4, 4])
    with pytest.raises(ValueError, match="value_bits must be from 2 to 8"):
        CompressedCache(model, value_bits=[4, 1])
    with pytest.raises(TypeError, match="takes a model"):
        CompressedCache(model.config)


def test_models_that_cannot_be_served_are_refused(monkeypatch):
    def run(model):
        model(random_ids(5), cache=CompressedCache(model))

    with pytest.raises(ValueError, match="outside its attention function"):
        run(tiny_model("bloom"))
    with pytest.raises(ValueError, match=r"model\.eval"):
        run(tiny_model(attention_dropout=0.1).train())

    llama = transformers.models.llama.modeling_llama
    usual = llama.eager_attention_forward
    monkeypatch.setattr(
        llama, "eager_attention_forward", lambda m, q, *a, **k: usual(m, 2 * q, *a, **k)
    )
    with pytest.raises(ValueError, match="computes something"):
        run(tiny_model(attn_implementation="eager"))
