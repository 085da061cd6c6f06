/**
 * Submits a program some number of times, in one compute pass.
 * This loop is the only part of a step that is too hot for Python.
 *
 * @param {GPUDevice} device
 * @param {[GPUComputePipeline, GPUBindGroup, number, number, number][]} steps
 * @param {number} times
 */
export function replay(device, steps, times) {
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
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
