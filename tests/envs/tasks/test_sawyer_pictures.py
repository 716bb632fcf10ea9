import struct
import sys
import zlib
from pathlib import Path

import av
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import ExifTags, Image

from blockrl.envs.common.errors import InputError
from blockrl.envs.domains import user_pictures
from blockrl.envs.domains.user_pictures import read_frames, read_picture
from blockrl.envs.tasks.sawyer.settings import ReachSettings

LEVELS = np.full((48, 48), 200, np.uint8)
LEVELS[:24, :16] = 40
"""No turn or mirror leaves it as it is."""
PICTURE = Image.fromarray(LEVELS)


def plain(path, colour):
    Image.new("RGB", (20, 30), colour).save(path)


def turned(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # A viewer turns it a quarter clockwise.
    PICTURE.rotate(90).save(path, exif=exif, quality=100)


def video(path, levels, size=(96, 64)):
    writer = imageio_ffmpeg.write_frames(str(path), size)
    writer.send(None)
    for level in levels:
        writer.send(np.full((*size[::-1], 3), level, np.uint8))
    writer.close()


def own(folder, **appearance):
    return ReachSettings(domains={"test": [appearance]}).anchored(folder)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.png", PICTURE.save),
        ("rgba.png", PICTURE.convert("RGBA").save),
        ("palette.gif", PICTURE.convert("P").save),
        ("deep.png", Image.fromarray(LEVELS.astype(np.uint16) * 257).save),
        ("deep.tif", Image.fromarray((LEVELS.astype(np.uint16) * 257).astype(">u2")).save),
        ("float.tif", Image.fromarray(LEVELS / np.float32(255)).save),
        ("levels.tif", Image.fromarray(LEVELS.astype(np.float32)).save),
        ("int32.tif", Image.fromarray(LEVELS.astype(np.int32)).save),
        ("PRINT.JPG", lambda path: PICTURE.convert("CMYK").save(path, quality=100)),
        ("phone photo.JPG", turned),
        ("misnamed.jpg", lambda path: PICTURE.save(path, "PNG")),
        ("wide.png", Image.fromarray(np.pad(LEVELS, ((0, 0), (30, 30)))).save),
    ],
)
def test_one_picture_reads_the_same_however_it_was_saved(tmp_path, name, save):
    save(tmp_path / name)

    (frame,) = read_frames(tmp_path / name, 48)

    assert frame.shape == (48, 48, 3)
    assert np.abs(frame.astype(int) - LEVELS[..., None]).max() <= 2


@pytest.mark.parametrize(
    ("name", "levels"), [("12.png", np.uint16([[0, 4095]])), ("signed.tif", np.float32([[-1, 1]]))]
)
def test_levels_that_do_not_say_what_white_is_are_refused(tmp_path, name, levels):
    Image.fromarray(levels).save(tmp_path / name)

    with pytest.raises(InputError, match=f"levels from {levels.min():g} to {levels.max():g}"):
        read_picture(tmp_path / name, 4)


def test_what_is_transparent_shows_white(tmp_path):
    Image.new("RGBA", (9, 9), (255, 0, 0, 0)).save(tmp_path / "clear.png")

    assert (read_picture(tmp_path / "clear.png", 4) == 255).all()


def test_a_folder_plays_in_natural_order_among_stray_files(tmp_path):
    for name, level in [("frame10.png", 30), ("Frame2.PNG", 20), ("frame1.bmp", 10)]:
        plain(tmp_path / name, (level,) * 3)
    for name in ("Thumbs.db", "._frame1.png", ".DS_Store", "notes.txt"):
        (tmp_path / name).write_text("stray")
    (tmp_path / "older.png").mkdir()

    assert read_frames(tmp_path, 48)[:, 0, 0, 0].tolist() == [10, 20, 30]


@pytest.mark.parametrize("name", ["clip: one.mp4", "folder/clip.gif", "folder", "clip.tif"])
def test_every_frame_is_read_or_the_source_is_refused(tmp_path, monkeypatch, name):
    levels = [30, 120, 220, 70]
    video(tmp_path / "clip: one.mp4", levels)
    stills = [Image.new("L", (20, 20), level) for level in levels]
    (tmp_path / "folder").mkdir()
    for file in ("folder/clip.gif", "clip.tif"):
        stills[0].save(tmp_path / file, append_images=stills[1:], save_all=True)

    assert read_frames(tmp_path / name, 48).mean(axis=(1, 2, 3)) == pytest.approx(levels, abs=4)
    monkeypatch.setattr(user_pictures, "MAX_FRAMES", 3)
    with pytest.raises(InputError, match="more than 3 frames"):
        read_frames(tmp_path / name, 24)


def test_a_long_video_of_uneven_pace_gives_each_frame_once_and_a_cut_one_is_refused(tmp_path):
    with av.open(str(file := tmp_path / "clip.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=30, width=16, height=16, pix_fmt="gray")
        for index in range(1200):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16), index % 250, np.uint8), "gray")
            frame.pts = index + 5 * (index // 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    assert read_frames(file, 8)[:, 0, 0, 0] == pytest.approx(np.arange(1200) % 250, abs=1)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match="to its end"):
        read_frames(file, 8)


def test_an_image_of_an_unread_format_is_refused_until_it_is_converted(tmp_path):
    plain(tmp_path / "1.png", (9, 9, 9))
    (tmp_path / "2.HEIC").touch()

    with pytest.raises(InputError, match=r"2\.HEIC"):
        read_frames(tmp_path, 8)
    plain(tmp_path / "2.png", (9, 9, 9))
    assert len(read_frames(tmp_path, 8)) == 2


def test_a_video_without_its_codec_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "clip.mp4").touch()
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)

    with pytest.raises(InputError, match=r"blockrl\[video\]"):
        read_frames(tmp_path / "clip.mp4", 48)


def test_a_video_past_the_pixel_limit_is_refused(tmp_path, monkeypatch):
    video(tmp_path / "clip.mp4", [0, 0])
    monkeypatch.setattr(user_pictures, "MAX_PIXELS", 5000)

    with pytest.raises(InputError, match="at most 5,000 pixels"):
        read_frames(tmp_path / "clip.mp4", 48)


@pytest.mark.parametrize("side", [8001, 12_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    plain(path, "red")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)

    with pytest.raises(InputError, match="more than 64,000,000 pixels"):
        read_frames(path, 48)


@pytest.mark.parametrize(
    ("appearance", "message"),
    [
        ({"background": "absent.png"}, "background: There is no file or folder"),
        ({"background": "~nobody-here/a.png"}, "There is no file or folder"),
        ({"background": "long" * 99}, "File name too long"),
        ({"background": "empty"}, "holds no image"),
        ({"background": "text.png"}, "Cannot read the image"),
        ({"background": "cut.png"}, "Cannot read the image"),
        ({"background": "text.mp4"}, "Cannot read the video"),
        ({"table": "empty"}, "table: .* a table is one image"),
    ],
)
def test_check_names_the_key_and_the_fault(tmp_path, appearance, message):
    (tmp_path / "empty").mkdir()
    for name in ("text.png", "text.mp4"):
        (tmp_path / name).write_text("not a picture")
    PICTURE.save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:60])

    with pytest.raises(InputError, match=f"env.domains.test.0.*{message}"):
        own(tmp_path, **appearance).check()


def test_an_edited_file_is_read_again(tmp_path):
    plain(tmp_path / "wall.bmp", "red")
    read_frames(tmp_path / "wall.bmp", 48)

    Image.new("RGB", (5, 5), "blue").save(tmp_path / "wall.bmp")

    assert read_frames(tmp_path / "wall.bmp", 48)[0, 0, 0].tolist() == [0, 0, 255]


def test_own_pictures_reach_the_frame_from_beside_the_spec(tmp_path):
    PICTURE.save(tmp_path / "wall.png")
    plain(tmp_path / "top.png", (0, 0, 200))
    settings = own(tmp_path, background="wall.png", table="top.png")

    frame = settings.build().start("test/0", [0]).frames[0]

    assert (frame[:20, :12] == 40).all()
    red, green, blue = frame[44, 24]
    assert (red, green) == (0, 0) and blue > 100
    dumped = settings.model_dump()
    assert dumped["domains"]["test"][0]["table"] == Path(tmp_path, "top.png").resolve()
    assert ReachSettings(**dumped) == settings
