"""`jird train`, run as a user runs it."""

import json
import signal
import subprocess
import sys
from subprocess import PIPE

from lessons import CHATS, TEXTS

JIRD = [sys.executable, "-m", "jird"]
SIZES = [
    "--layers",
    "1",
    "--width",
    "16",
    "--heads",
    "2",
    "--context",
    "16",
    "--batch",
    "2",
    "--vocab",
    "270",
    "--lr",
    "0.01",
    "--device",
    "cpu",
]


def jird(*arguments):
    return subprocess.run([*JIRD, *arguments], capture_output=True, text=True, timeout=300)


def test_ctrl_c_pauses_and_the_same_command_goes_on(tmp_path):
    (book := tmp_path / "book.txt").write_text(" ".join(each["text"] for each in TEXTS), encoding="utf-8")
    command = ["train", book, "--arch", "nanogpt-v2", "--steps", "200", "--seed", "3", *SIZES, "--out"]
    with subprocess.Popen([*JIRD, *command, tmp_path / "a"], stdout=PIPE, stderr=PIPE, text=True) as process:
        assert process.stdout.readline().startswith("step  10  loss")
        process.send_signal(signal.SIGINT)
        assert "Paused at step" in process.communicate()[1] and process.returncode == 130
    assert "Going on from step" in jird(*command, tmp_path / "a").stderr
    whole = jird(*command, tmp_path / "b")
    assert whole.returncode == 0 and "parameters for 200 steps" in whole.stderr
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"}) == 1


def test_a_lora_is_trained_merged_and_chatted_with(base, tmp_path):
    (file := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, CHATS)))
    options = [
        "--lora",
        "4",
        "--steps",
        "40",
        "--lr",
        "0.01",
        "--device",
        "cpu",
        "--merge",
        tmp_path / "merged",
    ]
    assert jird("train", file, "--from", base, "--out", tmp_path / "lora", *options).returncode == 0
    for model in ("lora", "merged"):
        assert jird("chat", tmp_path / model, "-p", "Who?", "--device", "cpu").stdout == "Zorb.\n"
    failed = jird("train", tmp_path / "none.txt", "--out", tmp_path / "none")
    assert failed.returncode == 1 and failed.stderr.startswith("jird: ") and "none.txt" in failed.stderr
