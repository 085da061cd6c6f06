"""Tiny random vision-language checkpoints in the real layout, and transformers' answers to image prompts."""

import base64
import io
import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image, ImageOps
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.gemma3.image_processing_pil_gemma3 import Gemma3ImageProcessorPil
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

# china.jpg by danielbuechele and flower.jpg by vultilion, both CC BY 2.0, as scikit-learn ships them
PHOTOS = Path(find_spec("sklearn").origin).parent / "datasets/images"
START, END, OPEN, IMAGE, CLOSE = range(256, 261)
MARKS = {
    "qwen3_5": ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"],
    "gemma3": [
        "<start_of_turn>",
        "<end_of_turn>",
        "<start_of_image>",
        "<image_soft_token>",
        "<end_of_image>",
    ],
    "gemma4": ["<|turn>", "<turn|>", "<|image>", "<|image|>", "<image|>"],
    "idefics3": ["<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<image>", "<global-img>"]
    + [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)],
}
# Like Qwen's, it opens a reply with empty thinking, which it omits once the turn is past.
TEMPLATE = (
    "{%% for m in messages %%}%s{{ m.role }}\n{%% if m.content is string %%}{{ m.content }}{%% else %%}"
    "{%% for part in m.content %%}{{ '%s' if part.type == 'image' else part.text }}{%% endfor %%}"
    "{%% endif %%}%s\n{%% endfor %%}"
    "{%% if add_generation_prompt %%}%sassistant\n<think>\n\n</think>\n\n{%% endif %%}"
)
TEXT = {"vocab_size": 270, "hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 4096}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 1, "eos_token_id": END, "num_hidden_layers": 2}


def qwen3_5(**vision):
    rope = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
    text = TEXT | {
        "head_dim": 32,
        "layer_types": ["linear_attention", "full_attention"],
        "rope_parameters": rope | {"mrope_section": [3, 3, 2], "mrope_interleaved": True},
        **{f"linear_{kind}_head_dim": 16 for kind in ("key", "value")},
        **{f"linear_num_{kind}_heads": 2 for kind in ("key", "value")},
    }
    tower = {"depth": 2, "hidden_size": 36, "num_heads": 3, "intermediate_size": 50, "out_hidden_size": 64}
    tower |= {"patch_size": 16, "num_position_embeddings": 25} | vision
    ids = {"image_token_id": IMAGE, "vision_start_token_id": OPEN, "vision_end_token_id": CLOSE}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=tower, video_token_id=269, **ids)
    size, half = {"shortest_edge": 64**2, "longest_edge": 4096**2}, [0.5] * 3
    return config, Qwen2VLImageProcessorPil(size=size, patch_size=16, image_mean=half, image_std=half)


def gemma3(**vision):
    text = TEXT | {
        "head_dim": 16,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 30,
    }
    tower = {"num_hidden_layers": 2, "hidden_size": 36, "num_attention_heads": 3, "intermediate_size": 50}
    tower |= {"patch_size": 4, "image_size": 40, "vision_use_head": False} | vision
    ids = {"image_token_index": IMAGE, "boi_token_index": OPEN, "eoi_token_index": CLOSE, "eos_token_id": END}
    config = transformers.Gemma3Config(text_config=text, vision_config=tower, mm_tokens_per_image=25, **ids)
    return config, Gemma3ImageProcessorPil(size={"height": 40, "width": 40})


def gemma4(**vision):
    text = TEXT | {
        "head_dim": 16,
        "global_head_dim": 32,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 24,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 270,
        "final_logit_softcapping": 30.0,
        "pad_token_id": 261,
    }
    tower = {"num_hidden_layers": 2, "hidden_size": 30, "intermediate_size": 50, "head_dim": 12}
    tower |= {"num_attention_heads": 2, "num_key_value_heads": 1, "position_embedding_size": 220}
    tower |= {"patch_size": 16, "use_clipped_linears": True} | vision
    ids = {"image_token_id": IMAGE, "boi_token_id": OPEN, "eoi_token_id": CLOSE, "eos_token_id": END}
    config = transformers.Gemma4Config(text_config=text, vision_config=tower, audio_config=None, **ids)
    return config, Gemma4ImageProcessorPil(max_soft_tokens=70)


def idefics3(**vision):
    """As in SmolVLM 2B, a tile is not a whole number of patches."""
    tower = {"num_hidden_layers": 2, "hidden_size": 36, "num_attention_heads": 3, "intermediate_size": 50}
    tower |= {"patch_size": 5, "image_size": 42} | vision
    config = transformers.Idefics3Config(
        text_config=TEXT | {"model_type": "llama"}, vision_config=tower, image_token_id=IMAGE, pad_token_id=0
    )
    return config, Idefics3ImageProcessorPil(size={"longest_edge": 126}, max_image_size={"longest_edge": 42})


FAMILIES = {"qwen3_5": qwen3_5, "gemma3": gemma3, "gemma4": gemma4, "idefics3": idefics3}


class VisionCheckpoint:
    """A checkpoint in a folder, and the transformers model and processor that were saved there."""

    def __init__(self, folder, family, template=None, **vision):
        self.folder, self.family = folder, family
        config, self.processor = FAMILIES[family](**vision)
        torch.manual_seed(0)
        self.model = transformers.AutoModelForImageTextToText.from_config(config).eval()
        for name, tensor in self.model.state_dict().items():
            if name.endswith(("_min", "_max")):
                if "k_proj" not in name:  # which stays infinite
                    tensor.uniform_(0.8, 1.6).mul_(1 if name.endswith("max") else -1)
            elif family == "gemma4" and "q_norm" in name:  # Gemma's scores have no other scale
                tensor.uniform_(0.1, 0.5)
            elif ("norm" in name and name.endswith("weight")) or name.endswith(("scalar", "scale")):
                tensor.uniform_(0.5, 1.5)
            else:
                tensor.normal_(0, 0.03 if tensor[0].numel() > 700 and "table" not in name else 0.15)
        self.model.generation_config.do_sample = False  # or the app would use the family's published settings
        self.model.save_pretrained(folder)
        self.tokenizer = self._tokenizer(template)
        self.tokenizer.save_pretrained(folder)
        if family != "gemma4":  # each as its real repository has it
            self.processor.save_pretrained(folder)
        else:
            settings = {"image_processor": json.loads(self.processor.to_json_string())}
            (folder / "processor_config.json").write_text(json.dumps(settings))

    def _tokenizer(self, template):
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        backend = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        backend.add_special_tokens(marks := MARKS[self.family])
        image = {"qwen3_5": "".join(marks[2:]), "gemma3": marks[2]}.get(self.family, marks[3])
        named = {}
        if self.family == "gemma3":
            backend.add_tokens(["\n\n", "\n\n\n"])  # so an image's line breaks merge with those beside them
            named = dict(zip(["boi_token", "image_token", "eoi_token"], marks[2:], strict=True))
        template = template or TEMPLATE % (marks[0], image, marks[1], marks[0])
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token=marks[1], chat_template=template, extra_special_tokens=named
        )

    def inputs(self, messages, **settings):
        """What the family's processor gives. It cannot be built whole without torchvision, for its videos."""
        images, shown = [], []
        for message in messages:
            content = message["content"]
            if isinstance(content, list):
                images += [opened(part) for part in content if part["type"] == "image_url"]
                content = [{"type": "image"} if part["type"] == "image_url" else part for part in content]
            shown.append(message | {"content": content})
        text = self.tokenizer.apply_chat_template(shown, add_generation_prompt=True, tokenize=False)
        if self.family == "gemma3":
            whole = transformers.Gemma3Processor(self.processor, self.tokenizer, image_seq_length=25)
            return dict(whole([images], text, return_tensors="pt", **settings))
        if self.family == "idefics3":
            config = self.model.config
            tokens = (
                config.vision_config.image_size // config.vision_config.patch_size // config.scale_factor
            ) ** 2
            whole = transformers.Idefics3Processor(self.processor, self.tokenizer, tokens)
            return dict(whole(images, text, return_tensors="pt", **settings))
        inputs = dict(self.processor(images, return_tensors="pt", **settings))
        if self.family == "qwen3_5":
            runs = ([IMAGE] * int(grid.prod() // 4) for grid in inputs["image_grid_thw"])
        else:
            runs = ([OPEN, *[IMAGE] * int(n), CLOSE] for n in inputs.pop("num_soft_tokens_per_image"))
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        ids = torch.tensor([[each for token in ids for each in (next(runs) if token == IMAGE else [token])]])
        return inputs | {"input_ids": ids, "mm_token_type_ids": (ids == IMAGE).int()}

    def logits(self, messages, **settings):
        with torch.no_grad():
            return self.model(**self.inputs(messages, **settings)).logits[0].numpy()

    def reply(self, messages, tokens, **settings):
        inputs = self.inputs(messages, **settings)
        output = self.model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        return output[0, inputs["input_ids"].shape[1] :].tolist()


def smolvlm():
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=files))


class RealSmolVlm(VisionCheckpoint):
    def __init__(self):
        self.folder, self.family = smolvlm(), "idefics3"
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(
            self.folder, dtype=torch.float32
        )
        self.processor = Idefics3ImageProcessorPil.from_pretrained(self.folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)


def opened(part):
    return ImageOps.exif_transpose(
        Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].split(",")[1])))
    )


def picture(width, height, seed=0, mode="RGB"):
    """Smooth blotches of colour, with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, len(mode)), np.uint8)
    return Image.frombytes(mode, (7, 5), coarse.tobytes()).resize((width, height), Image.Resampling.BILINEAR)


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def turned(image, orientation, format="JPEG"):
    """As a camera saves it: the pixels as they are, and a note of which way is up."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(image, format, exif=exif)


def part(data, **fields):
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}" if isinstance(data, bytes) else data
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def asking(*parts):
    return {
        "role": "user",
        "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts],
    }
