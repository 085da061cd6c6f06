"""WebGPU through the `wgpu` package."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import wgpu

from jird.errors import DeviceError
from jird.host.files import Bytes, to_bytes
from jird.host.gpu import LARGEST_BINDING, MAP_READ, Adapter, Command, Gpu, group_entries, layout_entries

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


async def open_gpu(portable: bool = False) -> Gpu | None:
    """None without an adapter. A portable device has default limits and no optional feature."""
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        return None
    limits = dict(DEFAULT_LIMITS)
    sizes = ("max-buffer-size", "max-storage-buffer-binding-size")
    if not portable:
        limits |= {name: min(adapter.limits[name], LARGEST_BINDING) for name in sizes}
    with _reported():
        device = adapter.request_device_sync(required_limits=limits)
    software = adapter.info["adapter_type"] == "CPU"
    return NativeGpu(device, Adapter(adapter.info["device"], software, min(limits[name] for name in sizes)))


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        raise DeviceError(f"The GPU failed: {error}") from error


class NativeGpu(Gpu):
    def __init__(self, device: Any, adapter: Adapter) -> None:
        super().__init__(adapter)
        self.device = device

    def write(self, buffer: Any, data: Bytes) -> None:
        data = to_bytes(data)
        with _reported():
            self.device.queue.write_buffer(buffer, 0, data + bytes(-len(data) % 4))

    async def pipeline(self, label: str, source: str, writable: Sequence[bool]) -> Any:
        with _reported():
            layout = self.device.create_bind_group_layout(entries=layout_entries(writable))
            return layout, self.device.create_compute_pipeline(
                label=label,
                layout=self.device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": self.device.create_shader_module(label=label, code=source)},
            )

    def program(self, commands: Sequence[Command]) -> Callable[[int], None]:
        with _reported():
            steps = [
                (pipeline, self.device.create_bind_group(layout=layout, entries=group_entries(buffers)), grid)
                for (layout, pipeline), buffers, grid in commands
            ]

        def replay(times: int) -> None:
            with _reported():
                encoder = self.device.create_command_encoder()
                compute = encoder.begin_compute_pass()
                for pipeline, group, grid in steps * times:
                    compute.set_pipeline(pipeline)
                    compute.set_bind_group(0, group)
                    compute.dispatch_workgroups(*grid)
                compute.end()
                self.device.queue.submit([encoder.finish()])

        return replay

    async def check(self) -> None:
        """wgpu raises from the call that failed, so nothing is left to find."""

    def close(self) -> None:
        self.device.destroy()

    def _create_buffer(self, size: int, usage: int) -> Any:
        with _reported():
            return self.device.create_buffer(size=size, usage=usage)

    def _copy_and_map(self, buffer: Any, offset: int, staging: Any, size: int) -> Awaitable[object]:
        with _reported():
            encoder = self.device.create_command_encoder()
            encoder.copy_buffer_to_buffer(buffer, offset, staging, 0, size)
            self.device.queue.submit([encoder.finish()])
        mapped: Awaitable[object] = asyncio.ensure_future(staging.map_async(MAP_READ))
        return mapped

    def _unmap(self, staging: Any, size: int) -> bytes:
        data = bytes(staging.read_mapped(0, size, copy=False))
        staging.unmap()
        return data
