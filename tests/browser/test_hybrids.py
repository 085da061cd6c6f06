"""Recurrent state, window rings and Gemma 4's table, on a browser's own WGSL compiler and storage."""

import numpy as np
import pytest
import torch

from checkpoints import save_tiny

pytestmark = pytest.mark.full
IDS = np.random.default_rng(0).integers(0, 256, 90).tolist()
FIRST = [{"role": "user", "content": "A question that is longer than the window, and than its ring too."}]
SECOND = [*FIRST, {"role": "assistant", "content": "Yes"}, {"role": "user", "content": "More"}]
USE = """async ([source, ids, chats]) => {
    const { load } = await import("./jird.js");
    const model = await load(source, { dtype: "f32", device: "gpu" });
    const logits = (await model.logits(ids)).map((row) => [...row]);
    const replies = [];
    for (const messages of chats) replies.push(await model.chat(messages, { maxTokens: 6 }));
    model.close();
    return [logits, replies];
}"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def opened(request, visit):
    with visit(request.param) as page:
        yield page, request.param


@pytest.mark.parametrize("family", ["qwen3_5", "lfm2", "gemma4"])
def test_logits_and_a_follow_up(opened, web_root, family):
    page, browser = opened
    folder = web_root / f"{family}-{browser}"
    reference = save_tiny(folder, family)
    logits, (first, second) = page.evaluate(USE, [f"/{folder.name}", IDS, [FIRST, SECOND]])
    with torch.no_grad():
        want = reference(torch.tensor([IDS])).logits[0].numpy()
    assert np.abs(logits - want).max() / np.abs(want).max() < 1e-4
    assert second["usage"]["cachedTokens"] == first["usage"]["promptTokens"] - 1

    if family == "gemma4":  # its rows must now come from the cache
        (folder / "model.safetensors").unlink()
    assert page.evaluate(USE, [f"/{folder.name}", IDS, [SECOND]])[1][0]["tokenIds"] == second["tokenIds"]
