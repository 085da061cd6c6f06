"""Measure how fast a model runs here."""

import asyncio
import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import jird
from jird.cli import loading

SUMMARY = """{dtype} on {device}
load         {load_s:.2f} s
first token  {first_token_s:.3f} s after {prompt_tokens} tokens
prefill      {prefill_tps:,.1f} tokens/s
sampling     {sampled_tps:,.1f} tokens/s after {prompt_tokens}"""
ON_GPU = """GPU          {megabytes:,.0f} MB, {dispatches_per_token} dispatches a token
bandwidth    {read_gbps:,.1f} GB/s
             decode uses {decode_bandwidth_share:.0%}, and a large matvec {matvec_bandwidth_share:.0%}
arithmetic   {arithmetic_tflops:.3g} TFLOP/s
             prefill uses {prefill_arithmetic_share:.0%}"""
A_TOKEN = "a token      {gpu_ms_per_token:.2f} ms on the GPU, {host_ms_per_token:.2f} ms on the host"
KERNEL = "{kernel:24}{dispatches:6}{ms:10.3f}{gbps:10.1f}{tflops:10.3f}"


def add_arguments(parser: ArgumentParser) -> None:
    loading.add_arguments(parser)
    parser.add_argument("--profile", action="store_true", help="also time each kernel, and the host")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(arguments: Namespace) -> None:
    with loading.options(arguments) as options:
        report = asyncio.run(jird.bench(arguments.model, profile=arguments.profile, **options))
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(_lines(report)))


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield SUMMARY.format(**report)
    for context, rate in report["decode_tps_by_context"].items():
        yield f"decode       {rate:,.1f} tokens/s after {context}"
    if report["gpu_bytes"]:
        yield ON_GPU.format(**report, megabytes=report["gpu_bytes"] / 1e6)
    if profile := report.get("profile"):
        yield A_TOKEN.format(**profile)
        for step in "decode", "prefill":
            yield f"\n{step:24}{'count':>6}{'ms':>10}{'GB/s':>10}{'TFLOP/s':>10}"
            yield from (KERNEL.format(**row) for row in profile[step])
