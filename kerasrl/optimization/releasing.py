"""Gives back what TensorFlow keeps of a finished run, for programs that train many times."""

import contextlib
import ctypes
import gc
import platform
import threading
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from tensorflow.compiler.jit.ops.xla_ops import xla_launch_v2
from tensorflow.core.framework import tensor_pb2
from tensorflow.python.eager import context

_XLA_CACHE = "xla_device_compiler"
_XLA_CACHE_TYPES = (
    # One C++ type, as GCC and Clang name it, and as MSVC does.
    "N10tensorflow14DeviceCompilerIN3xla15LocalExecutableENS1_11LocalClientEEE",
    "class tensorflow::DeviceCompiler<class xla::LocalExecutable,class xla::LocalClient>",
)
_BUCKETS = 2**62
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def release_memory() -> None:
    """Whatever the program still uses goes on working, though it may be compiled again."""
    # The freeze after TensorFlow's import also caught the beginnings of the first run.
    gc.unfreeze()
    with _returning_freed_pages():
        gc.collect()  # Graphs and Keras models are cycles.
        context.context().clear_kernel_cache()
        if not _may_be_running_xla():
            _empty_xla_cache()


def releasable(function: tf.types.experimental.ConcreteFunction) -> Callable[..., tf.Tensor]:
    """The same call of a function that is marked for XLA, and has flat inputs and one output.

    The ordinary call makes a kernel that holds the function's graphs until the process ends, some
    3 MB for a loop. The op that this kernel stands for does not, but only the CPU has it.
    """
    if tf.config.get_visible_devices("GPU"):
        return function
    types = [tensor.dtype for tensor in function.inputs]
    resources = [index for index, dtype in enumerate(types) if dtype == tf.resource]
    results, captured = [function.outputs[0].dtype], function.captured_inputs

    def call(*arrays: np.ndarray) -> tf.Tensor:
        inputs = [*map(tf.convert_to_tensor, arrays, types), *captured]
        return xla_launch_v2(inputs, results, [], resources, function.name)[0]

    return call


@contextlib.contextmanager
def _returning_freed_pages() -> Iterator[None]:
    """glibc keeps up to 64 MB at the end of each thread's heap, and only a `free` shortens that."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 0)
    try:
        yield
        libc.malloc_trim(0)
    finally:
        # It now adapts neither of these, so they are set to where they would have risen.
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)


def _may_be_running_xla() -> bool:
    """Machine code must not go while another thread runs it."""
    if threading.active_count() == 1 or not _has_xla_functions():
        return False
    gc.collect()  # A function lets go of those that it calls only as it is collected.
    return _has_xla_functions()


def _has_xla_functions() -> bool:
    eager = context.context()
    try:
        functions = map(eager.get_function_def, eager.list_function_names())
        return any(function.attr["_XlaMustCompile"].b for function in functions)
    except tf.errors.NotFoundError:  # One has just gone, so another thread is at work.
        return True


def _empty_xla_cache() -> None:
    """XLA keeps all that it ever compiled for the CPU, 15 MB or more for each loop.

    TensorFlow has no call to empty that cache. But it is a resource, which the next compilation
    makes anew, and a handle to a resource is only its name and the hash of its type.
    """
    device = tf.DeviceSpec("localhost", 0, 0, "CPU", 0).to_string()
    with tf.device(device):
        # This op has the same hash function, but gives only the lower bits.
        for low in tf.strings.to_hash_bucket(_XLA_CACHE_TYPES, _BUCKETS).numpy().tolist():
            for type_hash in range(low, 2**64, _BUCKETS):
                handle = tensor_pb2.TensorProto(dtype=tf.resource.as_datatype_enum)
                handle.resource_handle_val.add(
                    device=device, container="localhost", name=_XLA_CACHE, hash_code=type_hash
                )
                resource = tf.io.parse_tensor(handle.SerializeToString(), tf.resource)
                tf.raw_ops.DestroyResourceOp(resource=resource, ignore_lookup_error=True)
