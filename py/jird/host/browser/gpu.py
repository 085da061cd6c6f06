"""WebGPU through js-ffi."""

import asyncio
from collections.abc import Awaitable, Sequence
from importlib import resources
from typing import Any
from urllib.parse import quote

import js
from pyodide.code import run_js
from pyodide.ffi import JsException

from jird.errors import DeviceError
from jird.host.browser.ffi import plain, worker_glue
from jird.host.gpu import (
    LARGEST_BINDING,
    LARGEST_WORKGROUP,
    MAP_READ,
    AdapterInfo,
    Command,
    Gpu,
    MatrixUnit,
    Replay,
    layout_entries,
)
from jird.io.files import Bytes
from jird.together import shielded

SCOPES = ("validation", "internal", "out-of-memory")  # the last is popped first, and explains the others
OUT_OF_MEMORY = "The GPU is out of memory. Use a smaller model, dtype or context."
SUBGROUP_MATRIX = "chromium-experimental-subgroup-matrix"
REPORTED_LIMITS = (
    "maxStorageBuffersPerShaderStage",
    "maxComputeWorkgroupStorageSize",
    "maxComputeInvocationsPerWorkgroup",
)


async def open_gpu(portable: bool = False) -> Gpu | None:
    """None without an adapter. A portable device has default limits and no optional feature."""
    gpu = getattr(js.navigator, "gpu", None)
    adapter = gpu and await gpu.requestAdapter(plain({"powerPreference": "high-performance"}))
    if not adapter:
        return None
    sizes = ("maxBufferSize", "maxStorageBufferBindingSize")
    wanted = dict.fromkeys(sizes, LARGEST_BINDING) | {"maxComputeWorkgroupStorageSize": LARGEST_WORKGROUP}
    limits = (
        {} if portable else {name: min(getattr(adapter.limits, name), most) for name, most in wanted.items()}
    )
    offered = set(js.Array.from_(adapter.features))
    features = [] if portable else sorted(offered & {"shader-f16", "subgroups", "timestamp-query"})
    info = adapter.info
    unit = _matrix_unit(info, "shader-f16" in features) if features and SUBGROUP_MATRIX in offered else None
    features += [SUBGROUP_MATRIX] if unit else []
    try:
        device = await adapter.requestDevice(plain({"requiredLimits": limits, "requiredFeatures": features}))
    except JsException as error:
        raise DeviceError(
            f"The browser would not open the GPU ({error.message}). Reload the page."
        ) from error
    described = AdapterInfo(
        name=" ".join(filter(None, [info.vendor, info.architecture, info.description])) or "WebGPU",
        software=bool(getattr(info, "isFallbackAdapter", False)),
        binding_bytes=min(getattr(device.limits, size) for size in sizes),
        workgroup_bytes=device.limits.maxComputeWorkgroupStorageSize,
        subgroup=getattr(info, "subgroupMinSize", 4) if "subgroups" in features else 1,
        timestamps="timestamp-query" in features,
        f16="shader-f16" in features,
        matrix_unit=unit,
        details={
            "driver": js.navigator.userAgent,
            "features": sorted(offered),
            "limits": {name: getattr(adapter.limits, name) for name in (*sizes, *REPORTED_LIMITS)},
        },
    )
    return BrowserGpu(device, described, await _glue())


def _matrix_unit(info: Any, f16: bool) -> MatrixUnit | None:
    """The largest that sums in f32, with f16 factors if there is a choice."""
    units = (
        MatrixUnit(each.componentType == "f16", each.M, each.N, each.K, info.subgroupMaxSize)
        for each in info.subgroupMatrixConfigs
        if each.resultComponentType == "f32" and {each.M, each.N, each.K} <= {8, 16}
    )
    return max((unit for unit in units if f16 or not unit.half), default=None)


async def _glue() -> Any:
    """Jird's worker registers replay.js, to need no eval. Any other page evaluates the wheel's copy."""
    if glue := worker_glue():
        return glue
    source = resources.files("jird.host").joinpath("replay.js").read_text()
    return await run_js(f'import("data:text/javascript,{quote(source)}")')


class BrowserGpu(Gpu):
    def __init__(self, device: Any, adapter: AdapterInfo, glue: Any) -> None:
        super().__init__(adapter)
        self.device, self.queue, self.replay, self.bind_group = device, device.queue, glue.replay, glue.bind
        self.layouts: dict[tuple[bool, ...], tuple[Any, Any]] = {}  # of a bind group, and of its pipeline
        self.failure: str | None = None
        self.noting: asyncio.Future[None] | None = None
        self._open_scopes()
        self.queries = adapter.timestamps and device.createQuerySet(plain({"type": "timestamp", "count": 2}))

    def _open_scopes(self) -> None:
        # WebGPU reports no failure outside an error scope, so some are always open.
        for scope in SCOPES:
            self.device.pushErrorScope(scope)

    def write(self, buffer: Any, data: Bytes, offset: int = 0) -> None:
        source: Any = plain(memoryview(data)).buffer if isinstance(data, bytes) else data
        if padding := -source.byteLength % 4:
            source = source.transfer(source.byteLength + padding)
        self.queue.writeBuffer(buffer, offset, source)
        source.transfer(0)  # frees it now, rather than when the collector comes round

    def copy(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        encoder = self.device.createCommandEncoder()
        for source, target in pairs:
            encoder.copyBufferToBuffer(source, 0, target, 0, min(source.size, target.size))
        self.queue.submit(plain([encoder.finish()]))

    async def pipeline(self, label: str, source: str, writable: Sequence[bool]) -> Any:
        if (key := tuple(writable)) not in self.layouts:
            group = self.device.createBindGroupLayout(plain({"entries": layout_entries(writable)}))
            self.layouts[key] = group, self.device.createPipelineLayout(plain({"bindGroupLayouts": [group]}))
        layout, pipeline_layout = self.layouts[key]
        descriptor = {
            "label": label,
            "layout": pipeline_layout,
            "compute": {"module": self.device.createShaderModule(plain({"label": label, "code": source}))},
        }
        try:
            return layout, await self.device.createComputePipelineAsync(plain(descriptor))
        except JsException as error:
            await self.check()  # the shader's own error says more
            raise DeviceError(f"The GPU could not compile the {label} kernel: {error.message}") from error

    def bind(self, pipeline: Any, buffers: Sequence[Any], grid: tuple[int, int, int]) -> Command:
        layout, compiled = pipeline
        return Command(compiled, self.bind_group(self.device, layout, *buffers), grid)

    def program(self, commands: Sequence[Command]) -> Replay:
        steps = plain([(pipeline, group, *grid) for pipeline, group, grid in commands])

        def replay(times: int, timed: bool = False) -> None:
            marks = {"querySet": self.queries, "beginningOfPassWriteIndex": 0, "endOfPassWriteIndex": 1}
            self.replay(self.device, steps, times, plain({"timestampWrites": marks}) if timed else None)

        return replay

    async def check(self) -> None:
        popped = [self.device.popErrorScope() for _ in SCOPES]
        self._open_scopes()
        # The errors are noted even if this call is cancelled, and the next call waits for them.
        self.noting = asyncio.ensure_future(self._note(self.noting, popped))
        await shielded(self.noting)
        if (failure := self.failure) and not self.lost:
            await asyncio.sleep(0.5)  # Firefox can report what a loss made invalid before the loss itself.
        # `lost` wins the race only if it has settled already.
        if lost := await js.Promise.race(plain([self.device.lost, None])):
            self.lost = True
            failure = self.failure = failure or f"The GPU was lost ({lost.message}). Load the model again."
        if failure:
            raise DeviceError(failure)

    async def _note(self, earlier: Awaitable[None] | None, popped: Sequence[Awaitable[Any]]) -> None:
        errors = await asyncio.gather(*popped)
        if earlier:
            await earlier
        for error in errors:
            if error and not self.failure:
                out_of_memory = error.constructor.name == "GPUOutOfMemoryError"
                self.failure = OUT_OF_MEMORY if out_of_memory else f"The GPU failed: {error.message}"

    def recover(self) -> bool:
        if self.lost or self.failure != OUT_OF_MEMORY:
            return False
        self.failure = self.noting = None
        for _ in SCOPES:  # what has failed since is the use of the same buffers
            self.device.popErrorScope()
        self._open_scopes()
        return True

    def close(self) -> None:
        self.device.destroy()

    def _create_buffer(self, size: int, usage: int) -> Any:
        return self.device.createBuffer(plain({"size": size, "usage": usage}))

    def _resolve_timestamps(self, buffer: Any) -> None:
        encoder = self.device.createCommandEncoder()
        encoder.resolveQuerySet(self.queries, 0, 2, buffer, 0)
        self.queue.submit(plain([encoder.finish()]))

    def _copy_and_map(self, buffer: Any, offset: int, staging: Any, size: int) -> Awaitable[object]:
        encoder = self.device.createCommandEncoder()
        encoder.copyBufferToBuffer(buffer, offset, staging, 0, size)
        self.queue.submit(plain([encoder.finish()]))
        mapped: Awaitable[object] = staging.mapAsync(MAP_READ)
        return mapped

    def _unmap(self, staging: Any, size: int) -> Bytes:
        data: Bytes = staging.getMappedRange(0, size).slice(0)
        staging.unmap()
        return data
