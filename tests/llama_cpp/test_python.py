"""llama-cpp-python takes minutes to compile, so these run only where it is installed."""

import os
from contextlib import closing

import numpy as np
import pytest
from server import ACTIVE, text, tokens

import rotaq.llama_cpp

llama_cpp = pytest.importorskip("llama_cpp")

OPTIONS = {"n_ctx": 2048, "n_batch": 128, "logits_all": True, "verbose": False, "n_threads": 2}
STORY = tokens(text(900, 0))


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt-oss", "lfm2"])
def test_one_call_gives_the_usual_logits(model, architecture, capfd):
    stock = llama_cpp.Llama(str(model(architecture)), flash_attn=True, **OPTIONS)
    ours = rotaq.llama_cpp.load(model(architecture), 8, 7, **OPTIONS)
    for each in (stock, ours):
        each.eval(STORY[:800])
        state = each.save_state()
        each.eval(STORY[:50])
        each.load_state(state)
        each.eval(STORY[800:])
    assert f"{ACTIVE} {1 if architecture == 'lfm2' else 2} layers" in capfd.readouterr().err
    assert "ROTAQ_KEY_BITS" not in os.environ
    assert 0 < np.std(ours.scores[700:900] - stock.scores[700:900]) < 0.06


def test_what_a_server_does_gives_the_usual_logits(model):
    from bench.llama_scripts import SCRIPTS, TOKENS
    from bench.llama_session import Kind, Session

    for script in SCRIPTS.values():
        logits = []
        for kind in (Kind(), Kind(bits=8)):
            with closing(Session(model(), kind, 1536, threads=2)) as session:
                logits.append(np.concatenate(list(script(session, tokens(text(TOKENS, 0))))))
        assert 0 < np.std(logits[0] - logits[1]) < 0.06


def test_the_cache_is_counted_and_freed(model):
    before = rotaq.llama_cpp.cache_bytes()
    ours = rotaq.llama_cpp.load(model(), **OPTIONS)
    ours.eval(STORY * 2)
    values = 2 * len(STORY) * 2 * 2 * 64
    assert 4 < 8 * (rotaq.llama_cpp.cache_bytes() - before) / values < 8
    ours.close()
    assert rotaq.llama_cpp.cache_bytes() == before


def test_bad_options_are_named(model):
    with pytest.raises(ValueError, match="key_bits"):
        rotaq.llama_cpp.load(model(), key_bits=1)
    with pytest.raises(ValueError, match="flash_attn=True"):
        rotaq.llama_cpp.load(model(), flash_attn=False)
