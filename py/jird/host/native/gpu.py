"""WebGPU through the `wgpu` package."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import wgpu

from jird.errors import DeviceError
from jird.host.gpu import (
    LARGEST_BINDING,
    LARGEST_WORKGROUP,
    MAP_READ,
    AdapterInfo,
    Command,
    Gpu,
    Replay,
    layout_entries,
)
from jird.io.files import Bytes, to_bytes

# wgpu grants the adapter's best limits unless asked for others. These are WebGPU's defaults.
DEFAULT_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroups-per-dimension": 65535,
}
MIN_SUBGROUP = 4  # that WebGPU allows; wgpu does not tell the adapter's own


async def open_gpu(portable: bool = False) -> Gpu | None:
    """None without an adapter. A portable device has default limits and no optional feature."""
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        return None
    limits = dict(DEFAULT_LIMITS)
    sizes = ("max-buffer-size", "max-storage-buffer-binding-size")
    workgroup = "max-compute-workgroup-storage-size"
    if not portable:
        limits |= {name: min(adapter.limits[name], LARGEST_BINDING) for name in sizes}
        limits[workgroup] = min(adapter.limits[workgroup], LARGEST_WORKGROUP)
    features = set() if portable else adapter.features & {"shader-f16", "subgroup", "timestamp-query"}
    with _reported():
        device = adapter.request_device_sync(required_limits=limits, required_features=list(features))
    described = AdapterInfo(
        name=adapter.info["device"],
        software=adapter.info["adapter_type"] == "CPU",
        binding_bytes=min(limits[name] for name in sizes),
        workgroup_bytes=limits[workgroup],
        subgroup=MIN_SUBGROUP if "subgroup" in features else 1,
        timestamps="timestamp-query" in features,
        f16="shader-f16" in features,
        details={
            "driver": adapter.info["description"],
            "features": sorted(adapter.features),
            "limits": {name: adapter.limits[name] for name in DEFAULT_LIMITS},
        },
    )
    return NativeGpu(device, described)


@contextmanager
def _reported(gpu: Gpu | None = None) -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        if gpu and "device is lost" in str(error):  # wgpu has no class for that
            gpu.lost = True
        raise DeviceError(f"The GPU failed: {error}") from error


class NativeGpu(Gpu):
    destroyed = False

    def __init__(self, device: Any, adapter: AdapterInfo) -> None:
        super().__init__(adapter)
        self.device = device
        self.mapping: dict[Awaitable[object], Any] = {}  # wgpu's promise for each read that is under way
        self.queries = device.create_query_set(type="timestamp", count=2) if adapter.timestamps else None

    def write(self, buffer: Any, data: Bytes, offset: int = 0) -> None:
        data = to_bytes(data)
        with _reported(self):
            self.device.queue.write_buffer(buffer, offset, data + bytes(-len(data) % 4))

    def copy(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        with _reported(self):
            encoder = self.device.create_command_encoder()
            for source, target in pairs:
                encoder.copy_buffer_to_buffer(source, 0, target, 0, min(source.size, target.size))
            self.device.queue.submit([encoder.finish()])

    async def pipeline(self, label: str, source: str, writable: Sequence[bool]) -> Any:
        source = source.replace("enable subgroups;", "")  # naga has the functions, but not the directive
        with _reported(self):
            layout = self.device.create_bind_group_layout(entries=layout_entries(writable))
            return layout, self.device.create_compute_pipeline(
                label=label,
                layout=self.device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": self.device.create_shader_module(label=label, code=source)},
            )

    def bind(self, pipeline: Any, buffers: Sequence[Any], grid: tuple[int, int, int]) -> Command:
        layout, compiled = pipeline
        with _reported(self):
            entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
            group = self.device.create_bind_group(layout=layout, entries=entries)
        return Command(compiled, group, grid)

    def program(self, commands: Sequence[Command]) -> Replay:
        def replay(times: int, timed: bool = False) -> None:
            with _reported(self):
                encoder = self.device.create_command_encoder()
                marks = {
                    "query_set": self.queries,
                    "beginning_of_pass_write_index": 0,
                    "end_of_pass_write_index": 1,
                }
                compute = encoder.begin_compute_pass(timestamp_writes=marks if timed else None)
                for pipeline, group, grid in list(commands) * times:
                    compute.set_pipeline(pipeline)
                    compute.set_bind_group(0, group)
                    compute.dispatch_workgroups(*grid)
                compute.end()
                self.device.queue.submit([encoder.finish()])

        return replay

    async def check(self) -> None:
        """wgpu raises from the call that failed, so nothing is left to find."""

    def close(self) -> None:
        if not self.lost:
            # wgpu never settles a promise of a destroyed device, and its reader would wait for ever.
            for promise in self.mapping.values():
                with suppress(RuntimeError):  # The reader reports it.
                    promise.sync_wait()
        self.destroyed = True
        self.device.destroy()

    def _create_buffer(self, size: int, usage: int) -> Any:
        with _reported(self):
            return self.device.create_buffer(size=size, usage=usage)

    def _resolve_timestamps(self, buffer: Any) -> None:
        encoder = self.device.create_command_encoder()
        encoder.resolve_query_set(self.queries, 0, 2, buffer, 0)
        self.device.queue.submit([encoder.finish()])

    def _copy_and_map(self, buffer: Any, offset: int, staging: Any, size: int) -> Awaitable[object]:
        with _reported(self):
            encoder = self.device.create_command_encoder()
            encoder.copy_buffer_to_buffer(buffer, offset, staging, 0, size)
            self.device.queue.submit([encoder.finish()])
        promise = staging.map_async(MAP_READ)
        mapped: asyncio.Future[object] = asyncio.ensure_future(promise)
        self.mapping[mapped] = promise
        mapped.add_done_callback(self.mapping.pop)
        return mapped

    def _unmap(self, staging: Any, size: int) -> bytes:
        if self.destroyed or self.lost:  # since the buffer was mapped; wgpu would abort the process
            raise DeviceError("the device was closed or lost")
        data = bytes(staging.read_mapped(0, size, copy=False))
        staging.unmap()
        return data
