// The two loops over a program's dispatches that are too hot for Python.

/**
 * Binds a dispatch's buffers, in order.
 *
 * @param {GPUDevice} device
 * @param {GPUBindGroupLayout} layout
 * @param {GPUBuffer[]} buffers
 */
export function bind(device, layout, ...buffers) {
  const entries = buffers.map((buffer, binding) => ({ binding, resource: { buffer } }));
  return device.createBindGroup({ layout, entries });
}

/**
 * Submits a program some number of times, in one compute pass.
 *
 * @param {GPUDevice} device
 * @param {[GPUComputePipeline, GPUBindGroup, number, number, number][]} steps
 * @param {number} times
 * @param {GPUComputePassDescriptor} [descriptor]
 */
export function replay(device, steps, times, descriptor) {
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass(descriptor);
  for (let i = 0; i < times; i++) {
    for (const [pipeline, group, x, y, z] of steps) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(x, y, z);
    }
  }
  pass.end();
  device.queue.submit([encoder.finish()]);
}
