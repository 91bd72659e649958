"""Convolutions and max pooling on a block of rows, whose features are a picture's [y, x, channel].

A line of a window is then a span of consecutive features. So each position is one matmul over a few spans, and no
window is copied. The weights are [window's y, x and channel, filter], followed by a line of biases.
"""

from typing import NamedTuple

import numpy as np

from rollick.kernels.compiler import inner
from rollick.kernels.routines import array_at, call, pointer, routine, vectorised_routine


class Geometry(NamedTuple):
    height: int
    width: int
    channels: int
    kernel: int
    stride: int
    padding: int
    result_height: int
    result_width: int
    filters: int
    feature_stride: int  # in a block
    line_stride: int = 0  # in the weights


@inner
def _window(shape: Geometry, position: int, side: int) -> tuple[int, int, int]:
    """Along one axis: where a window begins in the picture, and the range of its taps that lie inside."""
    corner = position * shape.stride - shape.padding
    return corner, max(-corner, 0), min(shape.kernel, side - corner)


@routine
def forward(
    rows: int, weights: int, source: int, target: int, finish: int, scratch: int, shape: Geometry, matmul: int
) -> None:
    """A feature of ones follows the source."""
    spans = pointer(scratch, np.int64)
    stride, line = shape.feature_stride, shape.line_stride
    spans[0] = shape.kernel * shape.kernel * shape.channels * line
    spans[1] = shape.height * shape.width * shape.channels * stride
    spans[2] = 1
    for y in range(shape.result_height):
        top, first_down, stop_down = _window(shape, y, shape.height)
        for x in range(shape.result_width):
            left, first, stop = _window(shape, x, shape.width)
            count = 1
            for down in range(first_down, stop_down):
                spans[3 * count] = (down * shape.kernel + first) * shape.channels * line
                spans[3 * count + 1] = ((top + down) * shape.width + left + first) * shape.channels * stride
                spans[3 * count + 2] = (stop - first) * shape.channels
                count += 1
            result = target + 4 * (y * shape.result_width + x) * shape.filters * stride
            size = shape.filters
            call(
                matmul,
                (size, rows, 0, weights, 1, line, source, stride, result, stride, 0, finish, result, count, scratch),
            )


@routine
def input_gradient(
    rows: int,
    weights: int,
    given: int,
    target: int,
    accumulate: int,
    finish: int,
    kept: int,
    scratch: int,
    shape: Geometry,
    matmul: int,
) -> None:
    """For each pixel, a sum over the windows that cover it."""
    spans = pointer(scratch, np.int64)
    stride, line = shape.feature_stride, shape.line_stride
    for y in range(shape.height):
        for x in range(shape.width):
            count = 0
            for down in range((y + shape.padding) % shape.stride, shape.kernel, shape.stride):
                window_y = (y + shape.padding - down) // shape.stride
                for across in range((x + shape.padding) % shape.stride, shape.kernel, shape.stride):
                    window_x = (x + shape.padding - across) // shape.stride
                    if 0 <= window_y < shape.result_height and 0 <= window_x < shape.result_width:
                        spans[3 * count] = (down * shape.kernel + across) * shape.channels * line
                        spans[3 * count + 1] = (window_y * shape.result_width + window_x) * shape.filters * stride
                        spans[3 * count + 2] = shape.filters
                        count += 1
            place = 4 * (y * shape.width + x) * shape.channels * stride
            product = (shape.channels, rows, 0, weights, line, 1, given, stride)
            call(matmul, product + (target + place, stride, accumulate, finish, kept + place, count, scratch))  # noqa: RUF005


@routine
def weight_gradient(
    rows: int,
    gradients: int,
    source: int,
    given: int,
    accumulate: int,
    first_line: int,
    stop_line: int,
    scratch: int,
    shape: Geometry,
    matmul: int,
    transpose: int,
) -> None:
    """For some lines of the window. The biases count as one more, after the last."""
    stride, line = shape.feature_stride, shape.line_stride
    line_size = shape.kernel * shape.channels * line
    ones = source + 4 * shape.height * shape.width * shape.channels * stride
    for index in range(
        first_line * line_size, 0 if accumulate else min(stop_line * line_size, shape.kernel * line_size + line)
    ):
        pointer(gradients, np.float32)[index] = 0.0
    for y in range(shape.result_height):
        top, first_down, stop_down = _window(shape, y, shape.height)
        for x in range(shape.result_width):
            left, first, stop = _window(shape, x, shape.width)
            position = given + 4 * (y * shape.result_width + x) * shape.filters * stride
            call(transpose, (shape.filters, rows, position, stride, scratch, line))
            for down in range(first_line, stop_line):
                result = gradients + 4 * down * line_size
                if down == shape.kernel:
                    call(matmul, (1, shape.filters, rows, ones, stride, 1, scratch, line, result, line, 1, 0, 0, 0, 0))
                elif first_down <= down < stop_down:
                    pixels = source + 4 * ((top + down) * shape.width + left + first) * shape.channels * stride
                    result += 4 * first * shape.channels * line
                    count = (stop - first) * shape.channels
                    call(
                        matmul,
                        (count, shape.filters, rows, pixels, stride, 1, scratch, line, result, line, 1, 0, 0, 0, 0),
                    )


@vectorised_routine
def max_pool(source: int, target: int, choices: int, shape: Geometry) -> None:
    """`choices` gets the tap that each result came from: the first of equals, as in torch."""
    size = shape.channels * shape.feature_stride
    pixels = array_at(source, np.float32, (shape.height, shape.width, size))
    results = array_at(target, np.float32, (shape.result_height, shape.result_width, size))
    taps = array_at(choices, np.float32, (shape.result_height, shape.result_width, size))
    for y in range(shape.result_height):
        top, first_down, stop_down = _window(shape, y, shape.height)
        for x in range(shape.result_width):
            left, first, stop = _window(shape, x, shape.width)
            result, chosen = results[y, x], taps[y, x]
            for down in range(first_down, stop_down):
                for across in range(first, stop):
                    pixel = pixels[top + down, left + across]
                    is_first = down == first_down and across == first
                    tap = np.float32(down * shape.kernel + across)
                    for index in range(size):
                        is_larger = is_first | (pixel[index] > result[index]) | (pixel[index] != pixel[index])
                        result[index] = pixel[index] if is_larger else result[index]
                        chosen[index] = tap if is_larger else chosen[index]


@vectorised_routine
def max_pool_gradient(given: int, choices: int, target: int, shape: Geometry) -> None:
    size = shape.channels * shape.feature_stride
    of_pixels = array_at(target, np.float32, (shape.height, shape.width, size))
    of_results = array_at(given, np.float32, (shape.result_height, shape.result_width, size))
    taps = array_at(choices, np.float32, (shape.result_height, shape.result_width, size))
    for index in range(of_pixels.size):
        pointer(target, np.float32)[index] = 0.0
    for y in range(shape.result_height):
        top, first_down, stop_down = _window(shape, y, shape.height)
        for x in range(shape.result_width):
            left, first, stop = _window(shape, x, shape.width)
            of_result, chosen = of_results[y, x], taps[y, x]
            for down in range(first_down, stop_down):
                for across in range(first, stop):
                    of_pixel = of_pixels[top + down, left + across]
                    tap = np.float32(down * shape.kernel + across)
                    for index in range(size):
                        of_pixel[index] += of_result[index] if chosen[index] == tap else np.float32(0)
