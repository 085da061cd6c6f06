"""Five LibriVox clips, from Debian's pocketsphinx-testdata, and a model to hear them."""

from pathlib import Path

import soundfile
from huggingface_hub import snapshot_download

FOLDER = Path("/usr/share/pocketsphinx/test/data/librivox")
CLIPS = [FOLDER / f"sense_and_sensibility_01_austen_64kb-{n:04}.wav" for n in (870, 880, 890, 920, 930)]


def read(clip):
    """At 16 kHz."""
    return soundfile.read(clip, dtype="float32")[0]


def whisper_tiny():
    return Path(snapshot_download("openai/whisper-tiny", allow_patterns=["*.json", "model.safetensors"]))
