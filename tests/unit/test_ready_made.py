"""The ready-made functions of raypipe.transforms."""

import io

import numpy as np
import pytest
from PIL import Image, UnidentifiedImageError

import raypipe as rp
from raypipe.transforms import batch_to_space_nd, decode_image, normalize, resize, space_to_batch_nd
from raypipe.transforms.library.arrays import check_blocks
from tests.support.processes import run_script

NO_PADDING = [[0, 0], [0, 0]]


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1).reshape(shape)


# The four examples in TensorFlow's documentation of space_to_batch_nd, with blocks of [2, 2].
TENSORFLOW_EXAMPLES = [
    (counting(1, 2, 2, 1), NO_PADDING, [[[[1]]], [[[2]]], [[[3]]], [[[4]]]]),
    (
        counting(1, 2, 2, 3),
        NO_PADDING,
        [[[[1, 2, 3]]], [[[4, 5, 6]]], [[[7, 8, 9]]], [[[10, 11, 12]]]],
    ),
    (
        counting(1, 4, 4, 1),
        NO_PADDING,
        [
            [[[1], [3]], [[9], [11]]],
            [[[2], [4]], [[10], [12]]],
            [[[5], [7]], [[13], [15]]],
            [[[6], [8]], [[14], [16]]],
        ],
    ),
    (
        counting(2, 2, 4, 1),
        [[0, 0], [2, 0]],
        [
            [[[0], [1], [3]]],
            [[[0], [9], [11]]],
            [[[0], [2], [4]]],
            [[[0], [10], [12]]],
            [[[0], [5], [7]]],
            [[[0], [13], [15]]],
            [[[0], [6], [8]]],
            [[[0], [14], [16]]],
        ],
    ),
]


@pytest.mark.parametrize(("space", "amounts", "batch"), TENSORFLOW_EXAMPLES)
def test_tensorflows_examples_hold_both_ways(space, amounts, batch):
    assert space_to_batch_nd(space, [2, 2], amounts).tolist() == batch
    assert batch_to_space_nd(batch, [2, 2], amounts).tolist() == space.tolist()


@pytest.mark.parametrize(
    ("shape", "blocks", "amounts"),
    [
        ((2, 5), [3], [[1, 0]]),
        ((3, 4, 5, 2, 2), [2, 3], [[1, 1], [0, 4]]),
        ((1, 2, 3, 4), [1, 3, 2], [[0, 0], [3, 0], [1, 1]]),
        ((0, 4, 2), [2], [[0, 0]]),
    ],
)
def test_each_offset_within_a_block_becomes_a_batch(shape, blocks, amounts):
    space = counting(*shape).astype("int16")
    padded = np.pad(space, [(0, 0), *amounts] + [(0, 0)] * (len(shape) - len(blocks) - 1))
    strided = [
        padded[:, *(slice(start, None, block) for start, block in zip(offset, blocks))]
        for offset in np.ndindex(*blocks)
    ]
    batch = space_to_batch_nd(space, blocks, amounts)
    np.testing.assert_array_equal(batch, np.concatenate(strided), strict=True)
    np.testing.assert_array_equal(batch_to_space_nd(batch, blocks, amounts), space, strict=True)


@pytest.mark.parametrize(
    ("block_shape", "amounts", "message"),
    [
        ([2, 0], NO_PADDING, "each 1 or more"),
        ([], [], "block_shape must be a list"),
        (2, NO_PADDING, "block_shape must be a list"),
        ([2.5, 2], NO_PADDING, "block_shape .* whole numbers"),
        ([2, 2], [[0, 0]], r"crops must have shape \(2, 2\)"),
        ([2, 2], [[0, 0], [0]], "crops must be a regular array"),
        ([2, 2], [[0, 0], [-1, 0]], "crops must not be negative"),
    ],
)
def test_wrong_blocks_are_named(block_shape, amounts, message):
    with pytest.raises(ValueError, match=message):
        check_blocks(block_shape, amounts, "crops")


@pytest.mark.parametrize(
    ("function", "shape", "amounts", "message"),
    [
        (space_to_batch_nd, (1, 3, 4), NO_PADDING, r"\[3, 4\] are not multiples"),
        (space_to_batch_nd, (4, 4), NO_PADDING, "needs a batch dimension and 2 more"),
        (batch_to_space_nd, (3, 1, 1), NO_PADDING, "batch size 3 is not a multiple of 4"),
        (batch_to_space_nd, (4, 1, 1), [[2, 1], [0, 0]], "take more than"),
    ],
)
def test_an_array_that_does_not_fit_the_blocks_raises(function, shape, amounts, message):
    with pytest.raises(ValueError, match=message):
        function(counting(*shape), [2, 2], amounts)


def test_blocks_may_be_captured_datasets(executor):
    space, _, batch = TENSORFLOW_EXAMPLES[3]
    to_batch = rp.capture(
        space_to_batch_nd,
        block_shape=rp.from_items([{"size": 2}, {"size": 2}]),
        paddings=rp.from_items([{"before": 0, "after": 0}, {"before": 2, "after": 0}]),
    )
    rows = rp.from_items([{"x": space}]).map(to_batch, inputs=["x"], outputs=["y"]).collect()
    assert rows[0]["y"].tolist() == batch


def test_normalize_works_per_channel_on_a_copy():
    pixels = np.array([[[0, 255], [51, 102]]], "float32")
    result = normalize(pixels, mean=[0.2, 0.4], std=[0.1, 0.2], scale=1 / 255)
    np.testing.assert_allclose(result, [[[-2, 3], [0, 0]]], atol=1e-6)
    assert result.dtype == "float32"
    assert pixels.max() == 255


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        ([1, 2], {"std": [1, 0]}, "std must not be 0"),
        ([1, 2], {"dtype": "uint8"}, "floating-point"),
        (np.ones((2, 2, 1)), {"mean": [1, 2, 3]}, "broadcast"),
        (None, {}, "null"),
    ],
)
def test_normalize_refuses_what_would_give_nonsense(array, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normalize(array, **options)


def encode(image, **options):
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    return file.getvalue()


NOISE = np.random.default_rng(0).integers(0, 256, (20, 30, 3), "uint8")


def test_decoding_gives_writable_pixels_with_a_channel_axis():
    pixels = decode_image(encode(Image.fromarray(NOISE)))
    np.testing.assert_array_equal(pixels, NOISE, strict=True)
    assert pixels.flags.writeable
    grey = encode(Image.fromarray(NOISE[..., 0]))
    assert decode_image(grey).shape == (20, 30, 3)
    assert decode_image(grey, mode=None).shape == (20, 30, 1)


def test_decoding_gives_true_colours_for_palettes_and_sixteen_bits():
    palette = Image.new("RGB", (1, 1), (255, 0, 0)).convert("P")
    assert decode_image(encode(palette), mode=None).tolist() == [[[255, 0, 0]]]
    deep = encode(Image.fromarray(np.array([[0x8000]], "uint16")))
    assert decode_image(deep).tolist() == [[[128, 128, 128]]]
    assert decode_image(deep, mode=None).tolist() == [[[0x8000]]]


def test_decoding_turns_a_photo_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # taken with the camera on its side
    pixels = decode_image(encode(Image.fromarray(NOISE), exif=exif))
    np.testing.assert_array_equal(pixels, np.rot90(NOISE, -1))


def test_a_corrupt_or_cut_image_raises():
    with pytest.raises(UnidentifiedImageError, match="these 4 bytes are not an image"):
        decode_image(b"oops")
    with pytest.raises(OSError, match="truncated"):
        decode_image(encode(Image.fromarray(NOISE))[:900])


def test_resize_takes_height_then_width():
    expected = Image.fromarray(NOISE).resize((6, 4), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(resize(NOISE, (4, 6), "bicubic"), np.array(expected), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("channels", [(), (1,), (3,), (5,)])
def test_resize_keeps_dtype_and_channels(dtype, channels):
    image = np.zeros((2, 2, *channels), dtype)
    image[0] = 100
    expected = np.full((1, 1, *channels), 50, dtype)
    np.testing.assert_array_equal(resize(image, 1), expected, strict=True)


def test_nearest_keeps_labels_exact():
    labels = np.array([[2**60 + 1, 7]])
    assert resize(labels, (1, 4), "nearest").tolist() == [[2**60 + 1, 2**60 + 1, 7, 7]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((NOISE, (0, 4)), "size"), ((NOISE, 4, "cubic"), "bicubic"), (([1], 4), "2 or 3 dimensions")],
)
def test_resize_names_a_wrong_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        resize(*arguments)


def test_pillow_is_needed_only_by_the_image_functions(tmp_path):
    script = """
        import sys
        sys.modules["PIL"] = None
        from raypipe.transforms import decode_image, normalize
        print(normalize([4], std=2))
        decode_image(b"")
    """
    result = run_script(script, tmp_path, check=False)
    assert result.stdout == "[2.]\n"
    assert "MissingExtraError: an image function needs raypipe's 'images' extra" in result.stderr
    assert 'pip install ".[images]"' in result.stderr
