"""PNG and JPEG files of every kind, sound and damaged, made without a PNG library."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from shmloader._image import _native, _png, png
from shmloader._image.png import assemble

needs_isal = pytest.mark.skipif(not _png.ISAL, reason="built without ISA-L")
needs_turbo = pytest.mark.skipif(not _native.LIBJPEG_TURBO, reason="built without libjpeg-turbo")

SAMPLES = {kind: len(channels) for kind, channels in png.STORED.items()}
KINDS = [
    *((png.GREY, depth) for depth in (1, 2, 4, 8, 16)),
    *((png.PALETTE, depth) for depth in (1, 2, 4, 8)),
    *((kind, depth) for kind in (png.RGB, png.GREY_ALPHA, png.RGB_ALPHA) for depth in (8, 16)),
]


def format_files():
    """PngSuite, the EXIF examples and JPEGs of many kinds, if they lie beside the checkout."""
    root = Path(__file__).resolve().parents[3] / "shared/data/formats"
    found = sorted(path for path in root.glob("*/*") if path.suffix in (".png", ".jpg"))
    return found or pytest.skip("the format test files are not here")


def random_rows(rng, kind, depth, height, width, filters=range(5)):
    """Any bytes are valid as filtered rows, and random ones reach every case of the filters."""
    rows = rng.integers(256, size=(height, 1 + (width * SAMPLES[kind] * depth + 7) // 8))
    rows[:, 0] = rng.choice(filters, height)
    return rows.astype(np.uint8)


def chunks_of(rows, kind, depth, width, before=(), after=(), piece=1 << 16, stream=None):
    stream = zlib.compress(rows.tobytes(), 1) if stream is None else stream
    palette = bytes((index * index * 7 + index) % 256 for index in range(3 << min(depth, 8)))
    return [
        (b"IHDR", struct.pack(">IIBBBBB", width, len(rows), depth, kind, 0, 0, 0)),
        *([(b"PLTE", palette)] if kind == png.PALETTE else []),
        *before,
        *((b"IDAT", stream[at : at + piece]) for at in range(0, len(stream), piece)),
        *after,
        (b"IEND", b""),
    ]


def random_png(rng, kind=png.RGB, depth=8, height=37, width=45, **options):
    rows = random_rows(rng, kind, depth, height, width)
    return assemble(chunks_of(rows, kind, depth, width, **options))


def exif(orientation, order="<"):
    start = b"II*\0" if order == "<" else b"MM\0*"
    return start + struct.pack(order + "IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)


def sound_pngs():
    """Each colour type and depth: plain, and with each chunk that some library acts upon."""
    rng, files = np.random.default_rng(0), {}
    for kind, depth in KINDS:
        extras = {"plain": [], "gamma": [(b"gAMA", struct.pack(">I", 45455))]}
        extras["significant bits"] = [(b"sBIT", b"\1" * SAMPLES[kind])] * (kind != png.PALETTE)
        if kind in (png.GREY, png.RGB, png.PALETTE):
            colour = b"\0\1" * SAMPLES[kind]
            extras["transparent"] = [(b"tRNS", b"\7\0" if kind == png.PALETTE else colour)]
        for name, before in extras.items():
            options = {"before": before}
            if name == "gamma" and kind == png.PALETTE:  # it belongs before the palette
                chunks = chunks_of(random_rows(rng, kind, depth, 37, 45), kind, depth, 45)
                files[f"{kind}/{depth} gamma"] = assemble([chunks[0], *before, *chunks[1:]])
            else:
                files[f"{kind}/{depth} {name}"] = random_png(rng, kind, depth, **options)
    files["text after"] = random_png(rng, after=[(b"tEXt", b"date\0today")])
    files["tiny chunks"] = random_png(rng, piece=1)
    turn = exif(6)
    raw = b"Exif\0\0" + turn
    profile = b"Raw profile type exif\0\nexif\n%8d\n%s\n" % (len(raw), raw.hex().encode())
    files["exif before"] = random_png(rng, before=[(b"eXIf", turn)])
    files["exif after"] = random_png(rng, after=[(b"eXIf", turn)])
    files["exif as text"] = random_png(rng, before=[(b"tEXt", profile)])
    return files


def damaged_pngs(height=37, width=45):
    """Faults of storage, which break a checksum, and faults of writers, which do not."""
    rng = np.random.default_rng(1)
    rows = random_rows(rng, png.RGB, 8, height, width)
    stream, good = zlib.compress(rows.tobytes(), 1), chunks_of(rows, png.RGB, 8, width)
    whole = assemble(good)

    def written(rows=rows, **options):
        return assemble(chunks_of(rows, png.RGB, 8, width, **options))

    def flipped(data, at):
        return data[:at] + bytes([data[at] ^ 4]) + data[at:][1:]

    last_filter = rows.copy()
    last_filter[-1, 0] = 5
    indexed = chunks_of(random_rows(rng, png.PALETTE, 8, height, width), png.PALETTE, 8, width)
    split = chunks_of(rows, png.RGB, 8, width, piece=len(stream) // 2 + 1)
    return {
        "cut in the pixels": whole[:-40],
        "cut before the end": whole[:-12],
        "flipped pixel": flipped(whole, -30),
        "flipped checksum": flipped(whole, -14),
        "flipped header": flipped(whole, 30),
        "short stream": written(stream=stream[:-20]),
        "no checksum": written(stream=stream[:-4]),
        "wrong checksum": written(stream=flipped(stream, -1)),
        "bytes after the stream": written(stream=stream + stream[-4:]),
        "a row too few": written(stream=zlib.compress(rows[:-1].tobytes(), 1)),
        "a row too many": written(stream=zlib.compress(rows.tobytes() + rows[0].tobytes(), 1)),
        "small window": written(stream=b"\x08\x1d" + stream[2:]),
        "unknown filter": written(last_filter),
        "unknown critical chunk": written(after=[(b"ABCD", b"")]),
        "bad chunk name": written(before=[(b"a1cd", b"")]),
        "bad background": written(before=[(b"bKGD", b"123")]),
        "bad transparency": written(before=[(b"tRNS", b"1")]),
        "parted pixels": assemble([*split[:2], (b"tEXt", b"a\0b"), *split[2:]]),
        "no pixels": assemble([good[0], good[-1]]),
        "no palette": assemble([indexed[0], *indexed[2:]]),
        "short palette": assemble([indexed[0], (b"PLTE", b"abcdef"), *indexed[2:]]),
    }


def bomb(side, data_size):
    header = struct.pack(">IIBBBBB", side, side, 8, png.RGB, 0, 0, 0)
    return assemble([(b"IHDR", header), (b"IDAT", b"\x78\x9c" + bytes(data_size)), (b"IEND", b"")])


def picture(height=43, width=59):
    noise = np.random.default_rng(2).integers(256, size=(height // 4, width // 4, 3))
    return Image.fromarray(noise.astype(np.uint8)).resize((width, height), Image.BICUBIC)


def saved(image, file_format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def with_segments(jpeg, *payloads):
    segments = [b"\xff\xe1" + struct.pack(">H", len(data) + 2) + data for data in payloads]
    return jpeg[:2] + b"".join(segments) + jpeg[2:]


def sound_jpegs():
    image = picture()
    files = {f"subsampling {kind}": saved(image, subsampling=kind) for kind in range(3)}
    files["grey"] = saved(image.convert("L"))
    plain, xmp = saved(image), b"http://ns.adobe.com/xap/1.0/\0<x/>"
    for orientation in range(10):
        tags = b"Exif\0\0" + exif(orientation, "<>"[orientation % 2])
        files[f"orientation {orientation}"] = with_segments(plain, tags)
    turned = b"Exif\0\0" + exif(6)
    files["turned grey"] = with_segments(files["grey"], turned)
    files["xmp before exif"] = with_segments(plain, xmp, turned)
    files["two exifs"] = with_segments(plain, turned, b"Exif\0\0" + exif(3))
    files["fill bytes"] = plain[:2] + b"\xff" * 3 + files["orientation 6"][2:]
    files["cut exif"] = with_segments(plain, turned[:-9])
    files["misnamed exif"] = with_segments(plain, b"Other\0" + exif(8))
    return files


def other_files():
    """What our decoders leave to the library."""
    image, jpeg = picture(), saved(picture())
    return {
        "cmyk": saved(image.convert("CMYK")),
        "progressive": saved(image, progressive=True),
        "cut jpeg": jpeg[:-200],
        "jpeg without an end": jpeg[:-2],
        "marker in the scan": jpeg[:-200] + b"\xff\xd3" + jpeg[-200:],
        "animated png": saved(image, "PNG", save_all=True, append_images=[image.rotate(9)]),
        "bmp": saved(image, "BMP"),
        "webp": saved(image, "WEBP"),
        "text": b"no image",
        "empty": b"",
    }
