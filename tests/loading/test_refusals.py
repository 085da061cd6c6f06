"""A model that does not run is told what it is, and which model of that task does."""

import json
import shutil

import pytest
import tokenizers

import jird
from sentence_files import edit

NLI = {"id2label": {"0": "contradiction", "1": "neutral", "2": "entailment"}}


@pytest.mark.parametrize(
    ("family", "architecture", "more", "words"),
    [
        ("t5", "T5ForConditionalGeneration", {}, "an encoder-decoder model .* Qwen/Qwen3-0.6B"),
        ("marian", "MarianMTModel", {}, "To translate"),
        ("bart", "BartForSequenceClassification", NLI, r"zero-shot .* classify\(texts, labels"),
        ("deberta-v2", "DebertaV2ForTokenClassification", {}, "dslim/bert-base-NER"),
        ("electra", "ElectraForSequenceClassification", {"id2label": {"0": "x"}}, "reranker .* ms-marco"),
        ("qwen3", "Qwen3ForSequenceClassification", {}, "a text classifier .* sst-2"),
        ("nomic_bert", "NomicBertModel", {}, "a text encoder .* all-MiniLM"),
        ("vit", "ViTForImageClassification", {}, "an image model"),
        ("dinov2", "Dinov2Model", {"num_channels": 3}, "an image model"),
        (None, None, {"architecture": "resnet18", "pretrained_cfg": {}}, r"an image model \(resnet18\)"),
        ("clip", "CLIPModel", {"vision_config": {}}, "embeds images and texts"),
        ("llava", "LlavaForConditionalGeneration", {"vision_config": {}}, "a vision-language model"),
        ("vision-encoder-decoder", "VisionEncoderDecoderModel", {}, "an image into text"),
        ("wav2vec2", "Wav2Vec2ForCTC", {}, "speech recognition .* openai/whisper"),
        ("speecht5", "SpeechT5ForTextToSpeech", {"num_mel_bins": 80}, "speech synthesis .* kani"),
        ("whisper", "WhisperForAudioClassification", {}, "an audio model"),
        ("mamba", "MambaForCausalLM", {}, r"a language model \(mamba, MambaForCausalLM\) .* To chat"),
        ("mystery", 7, {}, "does not run mystery models"),
    ],
)
async def test_an_unsupported_model(tmp_path, family, architecture, more, words):
    config = {"model_type": family, "architectures": [architecture], **more}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for call in (jird.load, jird.estimate):
        with pytest.raises(jird.UnsupportedError, match=words.replace(" .* ", ".*")) as refusal:
            await call(tmp_path, device="cpu")
        assert len(str(refusal.value)) < 250


async def test_a_tokenizer_with_ids_past_the_vocabulary_is_named(tiny, tmp_path):
    file = shutil.copytree(tiny[0], tmp_path / "copy") / "tokenizer.json"
    original, tokenizer = json.loads(file.read_text()), tokenizers.Tokenizer.from_file(str(file))
    tokenizer.add_special_tokens([f"<new{index}>" for index in range(tokenizer.get_vocab_size(), 266)])
    tokenizer.save(str(file))
    (notice,) = (await jird.load(file.parent, device="cpu")).info.notices
    assert "past the model's vocabulary of 263: '<new263>' (263) and 2 more" in notice

    vocab = original["model"]["vocab"]
    vocab |= {f"word{index}": index for index in range(len(vocab), 300)}
    edit(file, model=original["model"], added_tokens=[])
    with pytest.raises(jird.CheckpointError, match=r"has 300 tokens, .* only 263, so it is another model's"):
        await jird.load(file.parent, device="cpu")
