"""Unmodified llama.cpp programs give the same probabilities with the plug-in as without."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from server import ACTIVE, environment, serving, text

STORY = text(900, 0)
# At 8 bits, quantization stays under this. A lost or misplaced token is far above it.
CLOSE = 0.06


def distance(one, other):
    assert len(one) == len(other) > 0
    return float(np.sqrt(np.mean((one - other) ** 2)))


def compare(model, script, *options):
    """Runs `script`, which yields log-probabilities, on a stock server and on ours."""
    results = []
    for bits in (None, 8):
        with serving(model, bits, *options) as server:
            results.append(list(script(server)))
    for stock, ours in zip(*results, strict=True):
        assert stock.std() > 20 * CLOSE
        assert distance(stock, ours) < CLOSE


def test_fewer_bits_give_more_error(model):
    scores = {}
    for bits in (None, 8, 4, 2.5):
        with serving(model(), bits) as server:
            scores[bits] = server.score(STORY, text(60, 1))
            assert bits is None or f"2 layers, with keys of {bits} bits" in server.log()
    fine, usual, coarse = (distance(scores[None], scores[bits]) for bits in (8, 4, 2.5))
    assert 0 < 3 * fine < usual < coarse / 1.5


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_two_chats_at_once_and_in_turns(model, layout):
    def script(server):
        chats = [STORY[:300], text(500, 1)]
        for turn in range(2):
            answers = [text(220, 10 + turn), text(200, 20 + turn)]
            with ThreadPoolExecutor() as pool:
                jobs = [pool.submit(server.score, chats[i], answers[i], id_slot=i) for i in (0, 1)]
            yield from (job.result() for job in jobs)
            chats = [chat + answer + "next" for chat, answer in zip(chats, answers, strict=True)]

    compare(model(), script, "--parallel", 2, layout)


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt-oss", "lfm2"])
def test_a_prefix_is_reused_and_a_suffix_removed(model, architecture):
    def script(server):
        answer = text(40, 1)
        yield server.score(STORY, answer)
        yield server.score(STORY + answer + text(500, 2), answer)
        assert server.last["timings"]["cache_n"] >= len(STORY)
        for kept in (880, 350, 2):
            yield server.score(STORY[:kept] + text(250, kept), answer)
            assert architecture != "llama" or server.last["timings"]["cache_n"] >= kept

    compare(model(architecture), script, "--parallel", 1, "--cache-ram", 0, "-ub", 128)


def test_a_slot_is_copied_for_several_completions(model):
    def script(server):
        answer = text(40, 1)
        forced = {"grammar": f'root ::= "{answer}"', "n_predict": len(answer), "n_probs": 1}
        for reply in server.post("/completion", prompt=STORY, n_cmpl=2, **forced):
            yield np.array([token["logprob"] for token in reply["completion_probabilities"]])

    compare(model(), script, "--parallel", 2, "--no-kv-unified")


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_ten_context_shifts(model, architecture):
    def script(server):
        scores = server.score(STORY[:500], text(420, 1), n_keep=70, n_discard=37)
        assert server.last["truncated"]
        yield scores[:200]
        yield scores[-50:]  # The first shift came after 11 letters, and then one every 37.

    compare(
        model(architecture), script, "--parallel", 1, "-c", 512, "--context-shift", "--swa-full"
    )


def test_chunks_move_when_the_middle_of_a_prompt_is_cut(model):
    def script(server):
        server.score(STORY, "a")
        yield server.score(STORY[:100] + STORY[330:] + "more", text(40, 1))
        assert server.last["timings"]["cache_n"] > 600

    compare(model(), script, "--parallel", 1, "--cache-reuse", 32, "--cache-ram", 0)


def test_saved_slots_pass_between_stock_servers_and_ours(model, tmp_path):
    options = "--parallel", 2, "--slot-save-path", tmp_path, "--cache-ram", 0

    def resume(server, name):
        server.post("/slots/1?action=restore", filename=name)
        scores = server.score(STORY + "on", text(60, 1), id_slot=1)
        assert server.last["timings"]["cache_n"] >= len(STORY)
        return scores

    scores = []
    for bits, names in ((None, ["stock"]), (8, ["ours", "stock"])):
        with serving(model(), bits, *options) as server:
            server.score(STORY, "o", id_slot=0)
            server.post("/slots/0?action=save", filename=names[0])
            scores += [resume(server, name) for name in names]
    with serving(model(), None, *options) as server:
        scores.append(resume(server, "ours"))
    assert max(distance(scores[0], other) for other in scores[1:]) < CLOSE


def test_restoring_again_and_again_adds_no_error(model, tmp_path):
    with serving(model(), 3, "--parallel", 1, "--slot-save-path", tmp_path) as server:
        server.score(STORY, "a")
        before = server.score(STORY, text(30, 1))
        for _ in range(10):
            server.post("/slots/0?action=save", filename="slot")
            server.post("/slots/0?action=erase")
            server.post("/slots/0?action=restore", filename="slot")
        assert distance(before, server.score(STORY, text(30, 1))) < CLOSE
        assert server.last["timings"]["cache_n"] >= len(STORY)


def test_a_damaged_slot_gives_an_error_and_the_server_goes_on(model, tmp_path):
    with serving(model(), 8, "--parallel", 1, "--slot-save-path", tmp_path) as server:
        before = server.score(STORY, text(30, 1))
        server.post("/slots/0?action=save", filename="slot")
        saved = tmp_path / "slot"
        saved.write_bytes(saved.read_bytes()[:-9000] + b"\xff" * 9000)
        server.post("/slots/0?action=restore", filename="slot")
        with pytest.raises(OSError, match="500"):
            server.score(STORY, text(30, 1))
        assert "NaN" in server.log()
        assert distance(before, server.score(STORY, text(30, 1), cache_prompt=False)) < CLOSE


@pytest.mark.parametrize(
    ("architecture", "bits", "options", "reason"),
    [
        ("llama", 4, "-fa off", "pass -fa on"),
        ("llama", 4, "-ctk q8_0", "its cache type is q8_0"),
        ("llama", "9", "", "ROTAQ_KEY_BITS must be a number from 2 to 8, got '9'"),
        ("refact", 4, "", "ALiBi"),
    ],
)
def test_what_cannot_be_served_is_refused_at_start(model, architecture, bits, options, reason):
    with (
        pytest.raises(ChildProcessError, match=f"(?s)^status -?[0-9].*rotaq: [^\n]*{reason}"),
        serving(model(architecture), bits, *options.split()),
    ):
        pass


@pytest.mark.parametrize(("options", "active"), [("-nkvo", False), ("-ngl 2 -fa on", True)])
def test_a_bypass_is_reported(model, options, active):
    with serving(model(), 4, *options.split(), active=active) as server:
        server.score("a", "b")
        assert "is not on the device ROTAQ" in server.log()


def test_a_plugin_for_another_ggml_is_refused(model, tmp_path, monkeypatch):
    source = b'const char* ggml_commit(void) { return "another"; }'
    shim = tmp_path / "another.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=source, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(shim))
    with pytest.raises(ChildProcessError, match="was built for ggml"), serving(model(), 4):
        pass


def test_the_other_programs_use_it(model, tmp_path):
    (tmp_path / "text").write_text(text(1100, 0))
    for program in (
        "llama-bench -fa 1 -p 64 -n 8 -d 256 -r 2",
        "llama-cli --offline -c 512 -p hello -n 4 --single-turn --grammar root::=[a-z]+",
        f"llama-perplexity -c 512 -b 64 -f {tmp_path / 'text'}",
    ):
        command = [*program.split(), "-t", "2", "-m", model()]
        run = subprocess.run(
            command, env=environment(4), capture_output=True, input=b"", timeout=120
        )
        assert run.returncode == 0, run.stderr
        assert ACTIVE.encode() in run.stderr
