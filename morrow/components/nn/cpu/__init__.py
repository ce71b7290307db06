"""The forward pass, backward pass and optimizer step of a recurrent network on a CPU, compiled by numba.

`executor` is the interface. `worker_pool` distributes `packing`, `forward` and `backward` over threads. Those use
`matmul` and `cells` on one buffer, whose offsets `layout` computes. `simd` and `vector` provide the vector
instructions. `adamw` is independent of the passes.

The kernels check no bounds. Parameters annotated `Any` are float32 pointers unless a docstring says otherwise, and
offsets, strides and sizes count floats.
"""
