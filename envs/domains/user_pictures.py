"""Read a user's image, folder of images or video, however it was saved."""

import functools
import itertools
import math
import re
import subprocess
import tempfile
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence

from blockrl.envs.common.errors import InputError

Frames = NDArray[np.uint8]

MAX_PIXELS = 64_000_000
"""A larger picture is refused from its header."""
MAX_FRAMES = 100_000
"""A longer video or folder is refused."""

_SAME_ASPECT = 0.05
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_IMAGE_SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
}
_UNREAD_SUFFIXES = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".tga", ".exr"}
_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"}


def read_picture(path: Path, size: int) -> Frames:
    """Return an image's central square, [size, size, 3]."""
    _require(path)
    if path.is_dir() or path.suffix.lower() in _VIDEO_SUFFIXES:
        raise InputError(f"{path} is a folder or a video, but a table is one image. Name an image.")
    return _read((path,), size, _stamp((path,)))[0]


def read_frames(path: Path, size: int) -> Frames:
    """Return an image, a video, or a folder's images by name, as [frames, size, size, 3]."""
    _require(path)
    files = _images_in(path) if path.is_dir() else (path,)
    return _read(files, size, _stamp(files))


def photographs_in(path: Path) -> tuple[Path, ...]:
    """Return an image's file, or those of a folder's images by name."""
    _require(path)
    return _images_in(path) if path.is_dir() else (path,)


def read_photograph(path: Path, height: int, width: int) -> Frames:
    """Return a whole image at a camera's size, unless it has another shape."""
    with closing(_images(path, max(height, width))) as images:
        image = next(images)
    if abs(math.log(image.width * height / (image.height * width))) > _SAME_ASPECT:
        raise InputError(
            f"The photograph {path} has another shape than the camera's {width}×{height}. Take "
            "goals with the robot's own camera, from where it stands."
        )
    return np.asarray(image.resize((width, height), Image.Resampling.BOX))


def _require(path: Path) -> None:
    try:
        found = path.is_file() or path.is_dir()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not found:
        raise InputError(
            f"There is no file or folder {path}. A path in a spec is relative to the spec, and "
            "one on the command line to the current folder."
        )


def _stamp(files: tuple[Path, ...]) -> tuple[tuple[int, int], ...]:
    return tuple((stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, files))


@functools.lru_cache(maxsize=64)
def _read(files: tuple[Path, ...], size: int, stamp: object) -> Frames:
    """Decode once for all of a domain's environments. `stamp` keeps edited files from the cache.

    The frames lie in a temporary file, so that a long video takes no memory of its own.
    """
    with tempfile.TemporaryFile() as store:
        if files[0].suffix.lower() in _VIDEO_SUFFIXES:
            _write_video(files[0], size, store)
        else:
            images = (image for file in files for image in _images(file, size))
            for image in itertools.islice(images, MAX_FRAMES + 1):
                store.write(_square(image, size).tobytes())
            store.flush()
        frames = np.asarray(np.memmap(store, np.uint8, "r")).reshape(-1, size, size, 3)
    if len(frames) > MAX_FRAMES:
        raise InputError(
            f"{files[0].parent if files[1:] else files[0]} has more than {MAX_FRAMES:,} frames. "
            "Cut it into shorter parts, which can be a domain each."
        )
    return frames


def _images_in(folder: Path) -> tuple[Path, ...]:
    try:
        shown = [file for file in folder.iterdir() if file.name[0] != "." and file.is_file()]
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    files = [file for file in shown if file.suffix.lower() in _IMAGE_SUFFIXES]
    if not files:
        raise InputError(f"The folder {folder} holds no image. Put PNG or JPEG files in it.")
    converted = {file.stem for file in files}
    for file in shown:
        if file.suffix.lower() in _UNREAD_SUFFIXES and file.stem not in converted:
            raise InputError(f"Cannot read the image {file}. Save it as PNG or JPEG, or remove it.")
    return tuple(sorted(files, key=_natural_order))


def _natural_order(file: Path) -> tuple[str, str]:
    """Put `frame2` before `frame10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name.lower()), file.name


def _images(path: Path, size: int) -> Generator[Image.Image, None, None]:
    with _decoding(path), Image.open(path, formats=_FORMATS) as image:
        _check_pixels(path, *image.size)
        image.draft(None, (4 * size, 4 * size))  # Lets JPEG skip most of its decoding.
        # A camera's JPEG or TIFF may hold previews too. Those are smaller, or are no animation.
        animated, sides = image.format in ("GIF", "PNG", "WEBP", "TIFF"), image.size
        deep = ";16" in str(image.tile[0].args) if image.tile else False
        if deep and image.mode in ("RGB", "RGBA"):  # Pillow keeps their high bytes.
            _white(256 * np.asarray(image)[..., :3].astype(np.uint16), path)
        for frame in ImageSequence.Iterator(image) if animated else [image]:
            if frame.size == sides:
                yield _as_rgb(ImageOps.exif_transpose(frame), path)


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Our own pixel limit is the lower one.
            yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(
            f"Cannot read the image {path}: {getattr(error, 'strerror', None) or error}. "
            "Save it as PNG or JPEG."
        ) from None


def _write_video(path: Path, size: int, store: IO[bytes]) -> None:
    """Write each frame once, as RGB bytes, whatever its timing."""
    try:
        import imageio_ffmpeg
    except ImportError:
        raise InputError(
            f"Reading the video {path} needs a codec. Run `pip install 'blockrl[video]'`, "
            "or give a folder of its frames."
        ) from None
    # The frames are retimed to one a second, or FFmpeg would drop and repeat some.
    shrink = f"crop='min(iw,ih)':'min(iw,ih)',scale={size}:{size}:flags=area,setpts=N/TB"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error"]
    command += ["-protocol_whitelist", "file", "-max_pixels", str(MAX_PIXELS)]
    command += ["-i", str(path.resolve()), "-vf", shrink, "-r", "1"]
    command += ["-frames:v", str(MAX_FRAMES + 1), "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    done = subprocess.run(command, stdout=store, stderr=subprocess.PIPE, check=False)
    # Of a cut or damaged file, FFmpeg decodes what it can, reports the rest, and exits with 0.
    if done.returncode or done.stderr or not store.seek(0, 2):
        cause = done.stderr.decode(errors="replace").partition("\n")[0].rpartition("] ")[2]
        raise InputError(
            f"Cannot read the video {path} to its end ({cause or 'no frames'}). Save it again "
            f"as MP4, with at most {MAX_PIXELS:,} pixels a frame."
        )


def _check_pixels(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(path)


def _too_large(path: Path) -> InputError:
    return InputError(f"The image {path} has more than {MAX_PIXELS:,} pixels. Shrink it.")


def _white(levels: NDArray[Any], path: Path) -> float:
    """Return the level of white in a deep image, which its file does not say."""
    low, high = levels.min(), levels.max()
    # Each scale, with the highest levels that can only mean it.
    scales = {1: (0, 1.5)} if levels.dtype.kind == "f" else {}
    for white, (least, most) in {**scales, 255: (64, 255.5), 65535: (16384, 65535)}.items():
        if low >= -white / 4 and (least <= high <= most or not high):
            return white
    raise InputError(
        f"The image {path} has levels from {low:g} to {high:g}, so what is white is ambiguous. "
        "Save it with 8 bits a channel, or scale it to 0…65535, or as floats to 0…1."
    )


def _as_rgb(image: Image.Image, path: Path) -> Image.Image:
    """Return 8-bit colour. Whatever is transparent shows white."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep greys at 255 instead of scaling them.
        levels = np.nan_to_num(np.asarray(image))
        levels = levels.astype(np.float32) * (255 / _white(levels, path))
        image = Image.fromarray(np.rint(levels.clip(0, 255)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _square(image: Image.Image, size: int) -> Frames:
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR))
