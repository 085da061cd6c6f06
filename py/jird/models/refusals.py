"""For a model that Jird does not run: what it is, and which model does that task here."""

import re
from typing import NamedTuple

from jird.errors import JirdError, UnsupportedError
from jird.models.heads import architecture
from jird.weights import Config

CHAT, VISION = "Qwen/Qwen3-0.6B", "Qwen/Qwen3.5-0.8B"
LANGUAGE_MODEL = "a language model"
KEYS = ("num_mel_bins", "istftnet", "vision_config", "num_channels", "pretrained_cfg", "type_vocab_size")


class Kind(NamedTuple):
    pattern: str  # in the words that `_kind` makes of a config
    description: str
    remedy: str


# The first that matches applies.
KINDS = [
    Kind(
        r"tts|texttospeech|texttowaveform|\b(vits|bark|csm|kokoro|istftnet)\b",
        "a speech synthesis model",
        "To speak, load nineninesix/kani-tts-2-en.",
    ),
    Kind(
        r"audioclassification|audioframe|xvector|musicgen|\b(clap|encodec|mimi|dac)\b",
        "an audio model",
        "Jird's only model that listens is for speech: openai/whisper-base.",
    ),
    Kind(
        r"forctc|speech|asr|wav2vec|hubert|wavlm|parakeet|voxtral|\bnum_mel_bins\b",
        "a speech recognition model",
        "To transcribe, load openai/whisper-base.",
    ),
    Kind(
        r"visionencoderdecoder|trocr|\b(donut|nougat)\b",
        "a model that turns an image into text",
        f"To read or describe an image, ask {VISION} about it.",
    ),
    Kind(
        r"clipmodel|siglip\d?model",
        "a model that embeds images and texts together",
        f"Jird embeds only text. To label an image, ask {VISION} about it.",
    ),
    Kind(r"\bvision_config\b", "a vision-language model", f"To ask about images, load {VISION}."),
    Kind(
        r"objectdetection|segmentation|depthestimation|imageclassification|\b(num_channels|pretrained_cfg)\b",
        "an image model",
        f"Jird has no model that classifies, detects or segments, but you can ask {VISION} about an image.",
    ),
    Kind(
        r"forsequenceclassification.* zero_shot\b",
        "a zero-shot classifier",
        f"Load a chat model such as {CHAT}, and call classify(texts, labels=[...]).",
    ),
    Kind(
        r"forsequenceclassification.* one_label\b",
        "a reranker or a reward model",
        "To rerank, load cross-encoder/ms-marco-MiniLM-L6-v2.",
    ),
    Kind(
        r"forsequenceclassification",
        "a text classifier",
        "Load one that is built on BERT, such as distilbert/distilbert-base-uncased-finetuned-sst-2-english.",
    ),
    Kind(r"fortokenclassification", "a token classifier", "To tag words, load dslim/bert-base-NER."),
    Kind(
        r"forquestionanswering|formultiplechoice",
        "a model that picks an answer from a text",
        f"Give the text and the question to a chat model, such as {CHAT}.",
    ),
    Kind(
        r"forconditionalgeneration|marian|\bencoder_decoder\b",
        "an encoder-decoder model",
        f"To translate or summarise, ask a chat model, such as {CHAT}.",
    ),
    Kind(r"forcausallm|lmheadmodel", LANGUAGE_MODEL, f"To chat, load {CHAT}."),
    Kind(
        r"formaskedlm|forpretraining|bert|\btype_vocab_size\b",
        "a text encoder",
        "To embed text, load sentence-transformers/all-MiniLM-L6-v2.",
    ),
]


def unsupported_model(config: Config) -> JirdError:
    family = config.get("model_type", config.get("architecture", ""))  # timm writes the second
    kind = _kind(config, family) if isinstance(family, str) else None
    if not (isinstance(family, str) and (family or (kind and kind.description != LANGUAGE_MODEL))):
        return config.wrong("model_type", "the name of a family")
    if not kind:
        return UnsupportedError(
            f"Jird does not run {family:.100} models, and config.json does not say what this one is for. "
            f"To chat, load {CHAT}."
        )
    names = ", ".join(name[:100] for name in (family, architecture(config)) if name)
    named = f"{kind.description} ({names})" if names else kind.description
    return UnsupportedError(f"This is {named} that Jird does not run. {kind.remedy}")


def _kind(config: Config, family: str) -> Kind | None:
    labels = config.get("id2label")
    labels = [str(label).lower() for label in labels.values()] if isinstance(labels, dict) else []
    traits = {"zero_shot": "entailment" in labels, "one_label": len(labels) == 1}
    traits["encoder_decoder"] = config.get("is_encoder_decoder") is True
    traits |= {key: key in config.values for key in KEYS}
    words = " ".join([architecture(config)[:100], family[:100], *filter(traits.get, traits)]).lower()
    return next((kind for kind in KINDS if re.search(kind.pattern, words)), None)
