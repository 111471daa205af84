"""Films what is played."""

import importlib.util
import io
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from PIL import Image

from kerasrl.data.specs import SensorKind, TeamKey
from kerasrl.envs.protocol import Actions, Environment, Exchange
from kerasrl.errors import ConfigError
from kerasrl.system.files import write_atomically

logger = logging.getLogger(__name__)

# The encoders hold every frame in RAM at once.
_MAX_FRAMES = 1000
_MAX_SIDE = 480
_MIN_SIDE = 256
_DEFAULT_RATE = 20.0
# Browsers play a GIF slowly if it asks for more.
_MAX_GIF_RATE = 50.0


@runtime_checkable
class Renderer(Protocol):
    """An environment that can draw itself."""

    @property
    def frames_per_second(self) -> float | None: ...

    def render(self) -> np.ndarray | None: ...


def check_video_path(path: Path) -> None:
    """Raises ConfigError now for what would otherwise fail once everything has been played."""
    suffix = path.suffix.lower()
    if suffix not in (".gif", ".webp", ".mp4") or path.is_dir():
        raise ConfigError(f"--video {path}: name a file that ends in .gif, .webp or .mp4.")
    if not path.parent.is_dir():
        raise ConfigError(f"--video {path}: there is no folder {path.parent}. Make it first.")
    if suffix == ".mp4" and not all(map(importlib.util.find_spec, ("imageio", "imageio_ffmpeg"))):
        raise ConfigError(
            f'--video {path}: .mp4 needs FFmpeg. Run pip install "imageio[ffmpeg]", or write a '
            ".gif or .webp file."
        )


class VideoRecorder:
    """Records the environment's own picture, or else what one agent's first camera sees."""

    def __init__(self, environment: Environment) -> None:
        self._renderer = environment if isinstance(environment, Renderer) else None
        self._rate = (self._renderer and self._renderer.frames_per_second) or _DEFAULT_RATE
        self._followed: tuple[TeamKey, int] | None = None
        self._frames: list[Image.Image] = []

    def watch(self, exchange: Exchange, actions: Mapping[TeamKey, Actions]) -> None:
        if len(self._frames) >= _MAX_FRAMES:
            return
        pixels = self._renderer.render() if self._renderer else None
        if pixels is None:
            self._renderer = None
            pixels = self._camera(exchange)
        elif pixels.ndim == 3:
            pixels = pixels[..., :3]
        if pixels is not None:
            self._frames.append(self._resized(_picture(pixels)))

    def save(self, path: Path) -> None:
        if not self._frames:
            raise ConfigError(
                f"--video {path}: there was nothing to film. A Unity agent needs a camera sensor, "
                "and any other environment the render mode 'rgb_array'. Add one, or drop --video."
            )
        try:
            write_atomically(path, self._encode(path.suffix.lower()))
        except OSError as error:
            raise ConfigError(f"--video {path}: {error}. Choose another file.") from None
        logger.info("Wrote %d frames to %s", len(self._frames), path)

    def _encode(self, suffix: str) -> bytes:
        if suffix == ".mp4":
            import imageio.v3

            arrays = [np.asarray(frame) for frame in self._frames]
            return imageio.v3.imwrite(
                "<bytes>", arrays, extension=suffix, fps=self._rate, macro_block_size=2
            )
        rate = min(self._rate, _MAX_GIF_RATE) if suffix == ".gif" else self._rate
        first, *rest = self._frames
        data = io.BytesIO()
        first.save(
            data, suffix[1:], save_all=True, append_images=rest, duration=round(1000 / rate), loop=0
        )
        return data.getvalue()

    def _camera(self, exchange: Exchange) -> np.ndarray | None:
        for key, records in exchange.records.items():
            kinds = [sensor.kind for sensor in records.spec.sensors]
            if SensorKind.IMAGE not in kinds:
                continue
            agents = [(key, agent) for agent in records.agent_ids.tolist()]
            if self._followed is None and len(agents) > records.num_ended:
                self._followed = agents[records.num_ended]
            if self._followed in agents:
                row = agents.index(self._followed)
                if row < records.num_ended:
                    # Its next episode may come under another id.
                    self._followed = None
                return np.asarray(records.observations[kinds.index(SensorKind.IMAGE)][row])
        return None

    def _resized(self, picture: Image.Image) -> Image.Image:
        longest = max(picture.size)
        scale = min(_MAX_SIDE / longest, max(1, _MIN_SIDE // longest))
        # Even sides, as H.264 needs.
        width, height = (2 * max(1, round(side * scale / 2)) for side in picture.size)
        size = self._frames[0].size if self._frames else (width, height)
        return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else None)


def _picture(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype.kind == "f":
        pixels = np.rint(np.clip(pixels, 0, 1) * 255)
    pixels = np.atleast_3d(pixels).astype(np.uint8)
    # Of stacked frames, the newest is the last.
    newest = pixels[..., -3:] if pixels.shape[-1] % 3 == 0 else pixels[..., -1]
    return Image.fromarray(newest).convert("RGB")
