"""Real SmolLM2-135M-Instruct, quantised by llama.cpp."""

import gguf
import pytest
import torch
import transformers

import jird
import oracles
from gguf_files import read_back, write
from prose import english
from repacking import check_repacking, error

pytestmark = pytest.mark.full
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
# The types of the matrices in each file. Only ffn_down is a whole number of runs of 256.
FILES = {
    "F16": {"F16"},
    "BF16": {"BF16"},
    "Q8_0": {"Q8_0"},
    "Q4_0": {"Q4_0", "Q8_0"},
    "Q4_K_M": {"Q4_K", "Q5_0", "Q6_K", "Q8_0"},
    "Q5_K_M": {"Q5_1", "Q5_K", "Q6_K", "Q8_0"},
    "Q6_K": {"Q6_K", "Q8_0"},
    "Q2_K": {"Q3_K", "Q4_0", "Q8_0"},
    "IQ4_XS": {"IQ4_NL", "IQ4_XS", "Q5_K", "Q8_0"},
}


def original(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


@pytest.fixture(scope="module")
def unquantised(smollm2, tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm2") / "smollm2.gguf"
    write(path, smollm2, original(smollm2), lambda name: "BF16", pre="smollm")
    yield path
    path.unlink()


@pytest.mark.parametrize("name", FILES)
async def test_against_the_gguf_package(smollm2, unquantised, tmp_path, gpu, name):
    oracles.llama_cpp("llama-quantize", unquantised, path := tmp_path / f"{name}.gguf", name)
    assert {t.tensor_type.name for t in gguf.GGUFReader(path).tensors if len(t.shape) == 2} == FILES[name]
    case = read_back(path, original(smollm2))
    await check_repacking(case, gpu, limit=1 << 20, shard=16 << 20)

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    ids = tokenizer.encode(english())[:16]
    model = await jird.load(path, dtype="f16", device="gpu", context=64)
    found = error(await model.logits(ids), case.logits(ids))
    print(f"{name}: file {path.stat().st_size:,}, {model.info}, relative error {found:.2g}")
    assert found < 5e-3 and model.info.notices == ()  # the KV cache is f16

    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")
    greedy = case.reference.generate(**prompt, max_new_tokens=12, do_sample=False)
    reply = await model.chat(QUESTION, max_tokens=12)
    assert reply.token_ids == greedy[0, prompt["input_ids"].shape[1] :].tolist()
    assert "Paris" in reply.text or name == "Q2_K"  # which is too coarse for so small a model
    model.close()
    path.unlink()
