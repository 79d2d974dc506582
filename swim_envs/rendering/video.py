"""Encodes frames as a real-time GIF or MP4, with one frame in memory at a time."""

import contextlib
import importlib.util
import itertools
import math
import reprlib
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image, ImageOps

from swim_envs.rendering.state import Frame

# Browsers slow down GIF frames that are shorter than 20 ms. Using 40 ms halves the file size.
_MIN_FRAME_SECONDS = {".gif": 0.04, ".mp4": 0.02}
_MAX_GIF_CENTISECONDS = 2**16 - 1
_TRANSPARENT_INDEX = 255  # The palette index for pixels that equal those of the previous frame.


def compute_frame_stride(path: Path, step_seconds: float) -> int:
    """Return the number of environment steps per video frame, for the format of `path`.

    Raises:
        ValueError: If the suffix of `path` is neither .gif nor .mp4.
        ImportError: If the suffix is .mp4 and imageio-ffmpeg is not installed.
    """
    suffix = path.suffix.lower()
    if suffix not in _MIN_FRAME_SECONDS:
        raise ValueError(f"cannot record to {path}: the file name must end in .gif or .mp4")
    if suffix == ".mp4" and importlib.util.find_spec("imageio_ffmpeg") is None:
        raise ImportError(
            f"recording to {path} requires the mp4 extra; run `pip install imageio-ffmpeg`, "
            "or record a .gif"
        )
    return max(1, math.ceil(_MIN_FRAME_SECONDS[suffix] / step_seconds - 1e-9))


def as_frame(image: object) -> Frame:
    """Convert the result of `env.render()` to 8-bit RGB.

    The image may be grayscale, have an alpha channel, or consist of floats from 0 to 1.
    """
    frame = np.asarray(image)
    if frame.dtype.kind not in "fiub" or frame.ndim not in (2, 3):
        raise ValueError(
            "render() must return an image as a numeric array with 2 or 3 dimensions, "
            f"not {reprlib.repr(image)}"
        )
    if frame.dtype != np.uint8:
        scale = 255 if frame.dtype.kind in "fb" and frame.max() <= 1 else 1
        frame = np.rint(np.clip(frame * scale, 0, 255)).astype(np.uint8)
    frame = np.atleast_3d(frame)
    return frame[:, :, :3] if frame.shape[2] >= 3 else frame[:, :, :1].repeat(3, axis=2)


def write_video(path: Path, frames: Iterable[Frame], frame_seconds: float) -> None:
    """Write `frames`, each of duration `frame_seconds`, in the format of the suffix of `path`."""
    write = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
    write(path, _fit_to_first_frame(frames), frame_seconds)


def _fit_to_first_frame(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Scale and pad each frame to the size of the first, since a video has only one size."""
    size = None
    for frame in frames:
        size = size or (frame.shape[1], frame.shape[0])
        is_resized = size != (frame.shape[1], frame.shape[0])
        yield np.asarray(ImageOps.pad(Image.fromarray(frame), size)) if is_resized else frame


def _write_mp4(path: Path, frames: Iterable[Frame], frame_seconds: float) -> None:
    """Pipe the frames to ffmpeg directly, because imageio's writer ignores the exit status."""
    import imageio_ffmpeg

    frames = iter(frames)
    first_frame = next(frames)
    size = f"{first_frame.shape[1]}x{first_frame.shape[0]}"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-loglevel", "error", "-f", "rawvideo"]
    command += ["-pix_fmt", "rgb24", "-s", size, "-r", f"{1 / frame_seconds}", "-i", "-"]
    command += ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", f"file:{path}"]
    with tempfile.TemporaryFile() as log:
        ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        with contextlib.suppress(BrokenPipeError), ffmpeg:
            assert ffmpeg.stdin is not None
            all_frames = itertools.chain([first_frame], frames)
            ffmpeg.stdin.writelines(frame.tobytes() for frame in all_frames)
        if ffmpeg.wait():
            log.seek(0)
            raise OSError(
                f"ffmpeg could not write the video: {log.read().decode(errors='replace')}"
            )


def _write_gif(path: Path, frames: Iterable[Frame], frame_seconds: float) -> None:
    """Call Pillow's encoder for each frame, because `Image.save` keeps all frames in memory."""
    previous_frame = None
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            image = _encode_frame_delta(frame, previous_frame)
            if previous_frame is None:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            # GIF durations are in centiseconds. Rounding the timestamps prevents cumulative drift.
            start, end = (round(100 * frame_seconds * count) for count in (index, index + 1))
            chunks = GifImagePlugin.getdata(
                image,
                include_color_table=True,
                duration=10 * min(end - start, _MAX_GIF_CENTISECONDS),
                transparency=_TRANSPARENT_INDEX,
                disposal=1,
            )
            file.writelines(chunks)
            chunks.clear()  # Pillow otherwise retains the data until the next garbage collection.
            previous_frame = frame.copy()
        file.write(b";")  # The GIF trailer.


def _encode_frame_delta(frame: Frame, previous_frame: Frame | None) -> Image.Image:
    """Return a palette image in which unchanged pixels are transparent and need no quantization."""
    pixels = frame.reshape(-1, 3)
    has_changed = np.full(len(pixels), previous_frame is None)
    if previous_frame is not None:
        has_changed[np.flatnonzero(frame != previous_frame) // 3] = True
        has_changed[0] = True  # Quantization requires at least one pixel.
    changed_indices = np.flatnonzero(has_changed)
    changed_pixels = Image.fromarray(pixels.take(changed_indices, axis=0)[np.newaxis])
    quantized = changed_pixels.quantize(_TRANSPARENT_INDEX, Image.Quantize.FASTOCTREE)
    palette_indices = np.full(len(pixels), _TRANSPARENT_INDEX, np.uint8)
    palette_indices[changed_indices] = np.asarray(quantized)[0]
    image = Image.fromarray(palette_indices.reshape(frame.shape[:2]))
    image.putpalette(bytes(quantized.getpalette() or ()).ljust(3 * 256, b"\0"))
    return image
