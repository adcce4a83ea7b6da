"""Writes the pictures that the data crate's tests read.

Run it from the repository's root, with numpy and Pillow installed.
"""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

FOLDER = Path("crates/data/tests/data/fixtures")
QUARTERS = [[(200, 30, 40), (20, 180, 60)], [(50, 70, 220), (240, 230, 90)]]
# What undoes each EXIF orientation.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def write_quarters() -> None:
    """One 48x40 picture of four colours, in many encodings."""
    colours = np.array(QUARTERS, np.uint8).repeat(20, 0).repeat(24, 1)
    picture = Image.fromarray(colours)
    folder = FOLDER / "quarters"
    folder.mkdir(parents=True, exist_ok=True)
    picture.save(folder / "baseline.jpg", quality=95)
    picture.save(folder / "progressive.jpg", quality=95, progressive=True)
    picture.convert("CMYK").save(folder / "cmyk.jpg", quality=95)
    picture.save(folder / "lossy.webp", quality=95)
    picture.save(folder / "lzw.tif", compression="tiff_lzw")
    picture.convert("CMYK").save(folder / "cmyk.tif", compression="tiff_adobe_deflate")
    for name in ["palette.gif", "palette.bmp", "palette.png"]:
        picture.quantize(4).save(folder / name)
    see_through = picture.copy()
    see_through.putalpha(9)
    see_through.save(folder / "alpha.png")
    see_through.save(folder / "alpha.webp", lossless=True)
    for orientation, transpose in STORED_AS.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        stored = picture.transpose(transpose)
        stored.save(folder / f"turned_{orientation}.jpg", quality=95, exif=exif)
        if orientation == 6:
            stored.save(folder / "turned.webp", lossless=True, exif=exif)
            stored.save(folder / "turned.png", exif=exif)
            stored.save(folder / "turned.tif", compression="packbits", exif=exif)
    picture.convert("L").save(FOLDER / "grey.jpg", quality=95)


def write_noise() -> None:
    """Noise, and what Pillow makes of it."""
    values = np.random.default_rng(0).integers(0, 256, (17, 23, 3), np.uint8)
    noise = Image.fromarray(values)
    noise.save(FOLDER / "noise.png")
    noise.convert("L").save(FOLDER / "noise_grey.png")
    for extension in ["png", "tif", "bmp"]:
        noise.convert("1").save(FOLDER / f"noise_one_bit.{extension}")
    for size in [(7, 5), (31, 9), (23, 26)]:
        resized = noise.resize(size, Image.Resampling.BICUBIC)
        resized.save(FOLDER / f"noise_{size[0]}x{size[1]}.png")
    grey = noise.convert("L").resize((9, 20), Image.Resampling.BICUBIC)
    grey.save(FOLDER / "noise_grey_9x20.png")


def main() -> None:
    write_quarters()
    write_noise()
    deep = np.array([[0, 255, 0x8080, 0xFFFF]], np.uint16)
    Image.fromarray(deep).save(FOLDER / "grey16.png")
    twelve_bits = np.array([[0, 1365], [2730, 4095]])
    for name, kind in [
        ("u16.png", "u2"),
        ("u16.tif", "u2"),
        ("big_endian.tif", ">u2"),
        ("i32.tif", "i4"),
        ("f32.tif", "f4"),
    ]:
        Image.fromarray(twelve_bits.astype(kind)).save(FOLDER / f"twelve_bits_{name}")


if __name__ == "__main__":
    main()
