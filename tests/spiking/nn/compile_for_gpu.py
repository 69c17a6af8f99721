"""Compile the Triton kernels for an H100 without one, and print their names.

The interpreter accepts code that the compiler does not. This is a script because a process can
have only one of the two.
"""

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver, jit

from spiking import nn
from spiking.nn import backends


class AbsentGPU:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def compile_only(kernel, *arguments, warmup, launch=jit.JITFunction.run, **settings):
    if launch(kernel, *arguments, warmup=True, **settings).asm["cubin"]:
        print(kernel.__name__)


class EveryOperation(nn.Neuron):
    variables = ("u", "v")

    def step(self, x, u, v):
        smooth = (x.exp().tanh() + u.abs().sqrt().sigmoid()) / (2.5 + v)
        steps = torch.maximum(x.floor(), torch.minimum(-u, v.round()))
        return self.fire(smooth), torch.where((x > 0) & ~(u == v) | (v >= 1), smooth, steps), u


driver.set_active(AbsentGPU())
jit.JITFunction.run = compile_only
backends._uses_triton = lambda x: True
network = nn.Sequential(nn.BatchNorm2d(8), nn.CubaLIF(learn_decay=True), nn.AvgPool2d(2))
network.append(EveryOperation())(torch.ones(1, 2, 8, 4, 4))[0].sum().backward()
