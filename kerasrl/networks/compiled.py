"""Runs a function over many minibatches in few calls, traced once.

A call into TensorFlow costs more than a small network's whole gradient step, so the loop over
minibatches is inside the graph. Each call takes a block of fixed size, which bounds the RAM,
lets Ctrl-C through, and spares XLA from compiling again for every new length.
"""

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Chunks
from kerasrl.data.returns import EpisodeCarry
from kerasrl.data.trajectories import Trajectories
from kerasrl.system.background import Executor, wait_for

Metrics = Mapping[str, tf.Tensor]
_Shapes = tuple[tuple[int, ...], ...]

_BLOCK_BYTES = 16 * 2**20

Evaluate = Callable[[Any, tf.Tensor, int], tuple[tf.Tensor, tf.Tensor]]
"""(inputs [B · length, ...], memory [B, M], length) → (outputs, memory after each row)."""

Gather = Callable[[np.ndarray], Any]
"""A critic's inputs for some rows."""


class StoppedWhileCompiling(Exception):
    """Raised when the run is to stop, so that its save does not wait for the compiler."""


class Varying(NamedTuple):
    """Marks arrays, [N, T, ...] in one minibatch, whose T may differ from call to call."""

    arrays: Any


class LoopResult(NamedTuple):
    steps: int
    metrics: dict[str, float]
    """Means over the steps. One is not finite if any step's was not, and summaries leave it out."""


class MinibatchLoop:
    """Calls `step(minibatch, constants)` on one minibatch after another.

    Args:
        step: Takes one gradient step, and returns scalar metrics by name.
        max_block: The most minibatches in one call. A shorter last block is padded to that.
        should_stop: Asked between blocks, and while the loop compiles.
        grace_seconds: How long it goes on taking steps, once it has seen a stop.
    """

    def __init__(
        self,
        step: Callable[[Any, Any], Metrics],
        *,
        use_xla: bool,
        max_block: int,
        should_stop: Callable[[], bool],
        grace_seconds: float = 0.0,
    ) -> None:
        self._step = step
        self._use_xla = use_xla
        self._block = max_block
        self._should_stop = should_stop
        self._grace_seconds = grace_seconds
        self._stop_seen_at: float | None = None
        self._function: Any = None
        self._metric_names: list[str] = []
        self._compiler = Executor("compiler")
        self._shapes_met: set[_Shapes] = set()

    @property
    def is_prepared(self) -> bool:
        return self._function is not None

    def prepare(self, gather: Callable[[slice], Any], constants: Any) -> None:
        """Traces the loop now, and lets it compile on another core while the game plays on."""
        if not self.is_prepared and not self._should_stop():
            example = gather(slice(0, 1))
            self._trace(example, constants)
            self._start_compiling(example, constants)

    def run(self, count: int, gather: Callable[[slice], Any], constants: Any) -> LoopResult:
        """Takes `count` steps. `gather` gives the minibatches in a range, stacked on axis 0.

        Raises:
            StoppedWhileCompiling: Before the first step.
        """
        self.prepare(gather, constants)
        if not self.is_prepared:
            raise StoppedWhileCompiling
        done, totals = 0, np.zeros(len(self._metric_names))
        while done < count and not (done and self._is_out_of_time()):
            size = min(self._block, count - done)
            minibatches = gather(slice(done, done + size))
            if not self._await_compiled(minibatches, constants):
                if done:
                    break
                raise StoppedWhileCompiling
            totals += self._call(minibatches, size, constants)
            done += size
        means = (totals / max(done, 1)).tolist()
        return LoopResult(done, dict(zip(self._metric_names, means, strict=True)))

    def _is_out_of_time(self) -> bool:
        if not self._should_stop():
            return False
        self._stop_seen_at = self._stop_seen_at or time.monotonic()
        return time.monotonic() - self._stop_seen_at >= self._grace_seconds

    def _start_compiling(self, minibatches: Any, constants: Any) -> None:
        """Compiles by a call of no steps, which on the main thread would keep signals waiting.

        If it fails, so does the first real call, where the run can be saved.
        """
        self._compiler.submit(self._call, minibatches, 0, constants)
        self._shapes_met.add(self._shapes(minibatches))

    def _await_compiled(self, minibatches: Any, constants: Any) -> bool:
        """Compiles for these shapes if they are new. Returns False if a stop comes first."""
        if self._shapes(minibatches) not in self._shapes_met:
            if self._should_stop():
                return False
            self._start_compiling(minibatches, constants)
        # No step may overlap the compiler, since even a call of no steps writes the variables.
        is_done = wait_for(self._compiler.pending, should_stop=self._should_stop)
        if is_done:
            self._compiler.close()
        return is_done

    def _shapes(self, minibatches: Any) -> _Shapes:
        """Returns the shapes that XLA compiles for, which differ only in Varying arrays."""
        arrays = tf.nest.flatten(minibatches) if self._use_xla else ()
        return tuple(array.shape[1:] for array in arrays)

    def _call(self, minibatches: Any, size: int, constants: Any) -> np.ndarray:
        arrays = [_pad(array, self._block) for array in tf.nest.flatten(minibatches)]
        return np.asarray(self._function(np.int32(size), *arrays, *tf.nest.flatten(constants)))

    def _trace(self, example: Any, constants: Any) -> None:
        self._block = int(np.clip(_BLOCK_BYTES // _num_bytes(example), 1, self._block))
        minibatch_specs = _specs(tf.nest.map_structure(lambda array: array[0], example))
        # Marked for XLA itself, or the gradient of a loop inside it, an LSTM's, has no fixed size.
        one_step = tf.function(self._step, autograph=False, jit_compile=self._use_xla)
        step = one_step.get_concrete_function(minibatch_specs, _specs(constants))
        self._metric_names = names = sorted(step.structured_outputs)

        def loop(size: tf.Tensor, *flat: tf.Tensor) -> tf.Tensor:
            block, fixed = tf.nest.pack_sequence_as((example, constants), flat)

            def body(index: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                metrics = step(self._pick(block, index), fixed)
                values = tf.stack([metrics[name] for name in names])
                return index + 1, totals + values

            start = (tf.constant(0), tf.zeros(len(names)))
            return tf.while_loop(lambda i, _: i < size, body, start, parallel_iterations=1)[1]

        block_specs = [
            tf.TensorSpec([self._block, *spec.shape], spec.dtype)
            for spec in tf.nest.flatten(minibatch_specs)
        ]
        compiled = tf.function(loop, autograph=False, jit_compile=self._use_xla)
        self._function = compiled.get_concrete_function(
            tf.TensorSpec([], tf.int32), *block_specs, *tf.nest.flatten(_specs(constants))
        )

    def _pick(self, block: Any, index: tf.Tensor) -> Any:
        """Returns one minibatch. Without XLA, a GPU can slice uint8 but cannot gather it."""
        return tf.nest.map_structure(
            lambda array: tf.gather(array, index) if self._use_xla else array[index], block
        )


class BulkFunction:
    """A function that changes no state, evaluated on any number of items in bounded blocks.

    It is not compiled with XLA: it runs once per update, and at these sizes there is little to
    gain.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._traced: Any = None
        self._block = 0

    def __call__(self, count: int, gather: Callable[[slice], Any]) -> Any:
        """Evaluates `count` items, which `gather` gives by range, and joins the outputs."""
        if self._traced is None:
            self._trace(gather(slice(0, 1)))
        parts = (slice(at, min(at + self._block, count)) for at in range(0, count, self._block))
        blocks = [self._call(gather(part), part.stop - part.start) for part in parts]
        return tf.nest.map_structure(lambda *columns: np.concatenate(columns), *blocks)

    def _call(self, inputs: Any, items: int) -> Any:
        # Sizes are rounded up, since TensorFlow keeps a CPU kernel for each size that it has met.
        room = min(self._block, 1 << (items - 1).bit_length())
        outputs = self._traced(*(_pad(x, len(x) // items * room) for x in tf.nest.flatten(inputs)))
        return tf.nest.map_structure(lambda x: x.numpy()[: x.shape[0] // room * items], outputs)

    def _trace(self, example: Any) -> None:
        # Activations dwarf small inputs, so bound the rows as well as the bytes.
        rows = max(len(array) for array in tf.nest.flatten(example))
        self._block = max(1, min(_BLOCK_BYTES // 8 // _num_bytes(example), 2048 // rows))
        specs = [
            tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)
            for spec in tf.nest.flatten(_specs(example))
        ]

        def from_flat(*flat: tf.Tensor) -> Any:
            return self._function(tf.nest.pack_sequence_as(example, flat))

        self._traced = tf.function(from_flat, autograph=False).get_concrete_function(*specs)


def _specs(arrays: Any, *, varying: bool = False) -> Any:
    if isinstance(arrays, tuple):
        parts = [_specs(part, varying=varying or isinstance(arrays, Varying)) for part in arrays]
        return arrays._make(parts) if hasattr(arrays, "_make") else tuple(parts)
    shape = [None if varying and axis == 1 else size for axis, size in enumerate(arrays.shape)]
    return tf.TensorSpec(shape, tf.as_dtype(arrays.dtype))


def _num_bytes(arrays: Any) -> int:
    return max(1, sum(array.nbytes for array in tf.nest.flatten(arrays)))


def _pad(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


class Estimates(NamedTuple):
    outputs: np.ndarray  # [R, width]
    memory: np.ndarray  # [R, M]; filled in only at each chunk's first row


class Unroll:
    """Evaluates a network on every row of a table, carrying its memory along each episode."""

    def __init__(self, evaluate: Evaluate, *, width: int, memory_size: int, length: int) -> None:
        self._width = width
        self._memory_size = memory_size
        # A chunk is evaluated with the row after it, which may be the one to bootstrap from.
        self._span = span = length + 1 if memory_size else 1
        self._evaluate = BulkFunction(lambda block: evaluate(block[0], block[1], span))

    def __call__(
        self, trajectories: Trajectories, chunks: Chunks, gather: Gather, carry: EpisodeCarry
    ) -> Estimates:
        """Returns each row's outputs. `carry` holds the memory of unfinished episodes."""
        count = len(trajectories.rows)
        memory = np.zeros((count, self._memory_size), np.float32)
        block = functools.partial(_block, gather, memory)
        if not self._memory_size:
            rows = np.arange(count)[:, np.newaxis]
            return Estimates(self._evaluate(count, functools.partial(block, rows))[0], memory)

        # A chunk needs the memory that the one before it left, so chunks go in waves: the first
        # of every episode, then the second, and so on.
        outputs = np.zeros((count, self._width), np.float32)
        wave, successors = _link(trajectories, chunks)
        episodes = trajectories.segments.episodes[chunks.segments[wave]]
        memory[chunks.first_rows[wave]] = carry.recall(episodes)
        left_behind = np.zeros((len(trajectories.segments), self._memory_size), np.float32)
        while len(wave):
            sizes, offsets = chunks.sizes[wave, np.newaxis], np.arange(self._span)
            rows = chunks.first_rows[wave, np.newaxis] + np.minimum(offsets, sizes)
            values, memories = self._evaluate(len(wave), functools.partial(block, rows))
            is_real = offsets <= sizes
            outputs[rows[is_real]] = values[is_real.ravel()]
            last_memory = memories[(offsets == sizes - 1).ravel()]
            left_behind[chunks.segments[wave]] = last_memory
            goes_on = successors[wave] >= 0
            wave = successors[wave[goes_on]]
            memory[chunks.first_rows[wave]] = last_memory[goes_on]
        carry.remember(trajectories, left_behind)
        return Estimates(outputs, memory)


def _block(gather: Gather, memory: np.ndarray, rows: np.ndarray, part: slice) -> tuple[Any, Any]:
    return gather(rows[part].ravel()), memory[rows[part, 0]]


def _link(trajectories: Trajectories, chunks: Chunks) -> tuple[np.ndarray, np.ndarray]:
    """Returns the chunks that open an episode's part of the table, and each one's next or -1."""
    order = np.argsort(trajectories.segments.episodes[chunks.segments], kind="stable")
    continues = np.diff(trajectories.segments.episodes[chunks.segments[order]]) == 0
    successors = np.full(len(chunks), -1)
    successors[order[:-1][continues]] = order[1:][continues]
    return order[np.append(True, ~continues)], successors
