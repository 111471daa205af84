"""Looks up a graph's operations in TensorFlow's kernel registry, which needs no GPU."""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels

GPU = ("GPU", "DEFAULT")  # A default kernel serves any device that lacks one of its own.
XLA_ON_GPU = ("XLA_GPU_JIT",)


def has_gpu_kernels():
    """Linux's build has them, whatever the machine. Those of Windows and macOS have not."""
    return tf.test.is_built_with_cuda()


def operations(function):
    """The nodes of a concrete function, and of all that it calls or loops over."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for called in graph.library.function for node in called.node_def)]
    return [node for node in nodes if node.op != "Placeholder"]  # Arguments compute nothing.


def without_kernel(nodes, devices):
    """Such as {"GatherV2(Taxis=int32, Tindices=int32, Tparams=uint8)"}."""
    return {
        _describe(node)
        for node in nodes
        if not any(_fits(node, x) for x in _kernels(node.op) if x.device_type in devices)
    }


@functools.cache
def _kernels(operation):
    _register_xla_kernels()
    return list(kernels.get_registered_kernels_for_op(operation).kernel)


@functools.cache
def _register_xla_kernels():
    """XLA registers them for every device when it first compiles anything."""
    tf.function(tf.negative, jit_compile=True)(tf.zeros(()))


def _fits(node, kernel):
    """A kernel with a label is used only on request."""
    return not kernel.label and all(
        set(_types(node.attr[rule.name])) <= set(rule.allowed_values.list.type)
        for rule in kernel.constraint
    )


def _types(attribute):
    return [attribute.type] if attribute.HasField("type") else attribute.list.type


def _describe(node):
    types = sorted((key, x.type) for key, x in node.attr.items() if x.HasField("type"))
    return f"{node.op}({', '.join(f'{key}={tf.as_dtype(x).name}' for key, x in types)})"
