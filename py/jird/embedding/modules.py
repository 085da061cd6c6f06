"""What a checkpoint's sentence-transformers files say: how the rows of a text's tokens become one vector."""

from dataclasses import dataclass, replace

from jird.embedding.sentences import SentenceConfig
from jird.errors import SourceError, UnsupportedError
from jird.io.files import Folder
from jird.together import together
from jird.weights import Config, TensorInfo, read_json
from jird.weights.safetensors import read_header
from jird.weights.sentence_modules import MODULES, SentenceModule

# Each way to pool, and its flag in files from before sentence-transformers 6.
POOLINGS = {
    "mean": "mean_tokens",
    "cls": "cls_token",
    "lasttoken": "lasttoken",
    "max": "max_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
}


@dataclass(frozen=True)
class Dense:
    config: Config
    prefix: str  # of its tensors


@dataclass(frozen=True)
class EmbeddingConfig:
    sentences: SentenceConfig
    longest: int | None  # tokens
    pooling: str
    pools_prompt: bool
    stages: list[Dense | None]  # what follows the pooling. None normalises.
    dimensions: int | None

    @classmethod
    async def read(
        cls,
        folder: Folder,
        modules: list[SentenceModule],
        tensors: dict[str, TensorInfo],
        default_pooling: str | None,
    ) -> "EmbeddingConfig":
        """Adds the dense layers to `tensors`. A converter may have left out the modules' own folders."""
        kinds = [module.kind for module in modules]
        if kinds and (
            kinds[:2] != ["Transformer", "Pooling"]
            or modules[0].path
            or {*kinds[2:]} - {"Dense", "Normalize"}
        ):
            raise UnsupportedError(
                f"{MODULES} lists {', '.join(kinds):.200}. Jird implements a Transformer in the model's own "
                "folder, then a Pooling, then Dense and Normalize."
            )
        names = ("sentence_bert_config.json", "config_sentence_transformers.json", "tokenizer_config.json")
        transformer, model, tokenizer = await together(*(read_config(folder, name) for name in names))
        longest = longest_text(tokenizer, transformer.get("max_seq_length"))

        pooling = (
            await read_config(folder, f"{modules[1].path}/config.json")
            if modules
            else Config({"pooling_mode": "mean"})
        )
        if not (pooling.values or default_pooling):
            raise SourceError(f"{folder.label} has no {pooling.file}, which {MODULES} calls for.")
        stages: list[Dense | None] = []
        for module in modules[2:]:
            index = sum(map(bool, stages))
            stages.append(await _dense(folder, module, index, tensors) if module.kind == "Dense" else None)
        return cls(
            SentenceConfig.from_config(transformer, model),
            longest,
            _pooling_mode(pooling) if pooling.values else str(default_pooling),
            pooling.flag("include_prompt", True),
            stages,
            model.count("truncate_dim") if "truncate_dim" in model.values else None,
        )


async def read_config(folder: Folder, name: str) -> Config:
    name = name.lstrip("/")
    return Config(await read_json(folder, name) or {}, file=name)


def longest_text(tokenizer: Config, preferred: object = None) -> int | None:
    """The most tokens that a text may have, by tokenizer_config.json."""
    tokenizer.choice("truncation_side", "right")
    limits = preferred, tokenizer.get("model_max_length")
    return next((limit for limit in limits if type(limit) is int and limit > 0), None)


def _pooling_mode(config: Config) -> str:
    flagged = [mode for mode, flag in POOLINGS.items() if config.flag(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode", flagged or "mean")
    mode = modes[0] if isinstance(modes, list) and len(modes) == 1 else modes
    return str(Config({"pooling_mode": mode}, file=config.file).choice("pooling_mode", *POOLINGS))


async def _dense(folder: Folder, module: SentenceModule, index: int, tensors: dict[str, TensorInfo]) -> Dense:
    if own := tensors.get(f"dense.{index}.weight"):  # where MLX keeps EmbeddingGemma's
        tensors[f"dense.{index}.weight"] = replace(own, optional=True)
        settings = {"out_features": own.shape[0] if own.shape else 0, "bias": False}
        return Dense(Config(settings | {"activation_function": "torch.nn.Identity"}), f"dense.{index}")
    file = f"{module.path}/model.safetensors".lstrip("/")
    if (header := await read_header(folder, file)) is None:
        raise SourceError(f"{folder.label} has no {file}. Jird reads weights in the safetensors format.")
    tensors.update(
        {f"{module.path}/{name}": replace(stored, optional=True) for name, stored in header.items()}
    )
    return Dense(await read_config(folder, f"{module.path}/config.json"), f"{module.path}/linear")
