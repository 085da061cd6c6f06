"""Tiny random encoders with their heads, written by transformers, and the real ones."""

import string
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NER = "dslim/bert-base-NER"
MPNET = "sentence-transformers/all-mpnet-base-v2"
ROBERTA = "FacebookAI/roberta-base"
XLM_R = "FacebookAI/xlm-roberta-base"
MODERNBERT = "answerdotai/ModernBERT-base"

CHARACTERS = string.ascii_letters + string.digits
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *CHARACTERS, *string.punctuation, *"東京é"]
WORDS += [*(f"##{each}" for each in CHARACTERS + "é"), "the", "jird", "digs", "##ing", "Ada"]
SIZES = {"hidden_size": 66, "intermediate_size": 101, "num_hidden_layers": 2, "num_attention_heads": 3}
FAMILIES = {
    "bert": SIZES,
    "distilbert": {"dim": 66, "hidden_dim": 101, "n_layers": 2, "n_heads": 3},
    "roberta": SIZES | {"type_vocab_size": 2},
    "xlm-roberta": SIZES | {"type_vocab_size": 2},
    "mpnet": SIZES,
    "modernbert": SIZES
    | {"num_hidden_layers": 3, "local_attention": 10, "global_attn_every_n_layers": 2}
    | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
}
CONTEXT = 160
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def real(name):
    wanted = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*"]))


def save_encoder(folder, family, head="SequenceClassification", labels=("a", "b", "c"), **settings):
    """Returns the model and its tokenizer. The token [PAD] has the id that RoBERTa's positions follow."""
    torch.manual_seed(0)
    common = {"vocab_size": len(WORDS), "max_position_embeddings": CONTEXT + 2, "pad_token_id": 1}
    settings = common | FAMILIES[family] | {"id2label": dict(enumerate(labels))} | settings
    config = transformers.AutoConfig.for_model(family, **settings)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.uniform_(0.5, 1.5) if "norm.weight" in name.lower() else parameter.normal_(0, 0.15)
            parameter.mul_(8 if "relative_attention_bias" in name else 1)
    vocab = {word: index for index, word in enumerate(WORDS)}
    tokenizer = transformers.BertTokenizer(vocab, do_lower_case=False, model_max_length=CONTEXT)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def reference_logits(model, tokenizer, *texts):
    inputs = tokenizer(*texts, padding=True, truncation=True, return_tensors="pt")
    if not hasattr(model.config, "type_vocab_size"):
        inputs.pop("token_type_ids", None)
    with torch.no_grad():
        return model(**inputs).logits


def reference_spans(model, tokenizer, texts):
    """As (text, label, start, end, score)."""
    tagger = transformers.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first")
    return [
        [
            (text[s["start"] : s["end"]], s["entity_group"], s["start"], s["end"], float(s["score"]))
            for s in spans
        ]
        for text, spans in zip(texts, tagger(texts), strict=True)
    ]
