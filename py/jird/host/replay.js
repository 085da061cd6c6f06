/**
 * Submits a program some number of times, in one compute pass.
 * This loop is the only part of a step that is too hot for Python.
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
