"""Hard cases: the edges of pooling, convolution and resizing."""

from hard_cases import LARGE_MEAN, case, check_case, each_case
from helpers import EXACT, LONG_SUM, noise_source, rounded
from numpy import nan
from reference import conv


def line(name, body, x, y, opset=22):
    """A one-channel, one-dimensional case; the body may use the kernel w = [1, 10, 100]."""
    weights = {"w": [[[1, 10, 100]]]} if "(x, w)" in body else None
    graph = f"(float[1,1,{len(x)}] x) => (float[1,1,{len(y)}] y) {{ {body} }}"
    return case(name, graph, ({"x": [[x]]}, [[[y]]]), weights=weights, opset=opset)


def windows():
    ceil = "strides=[2], pads=[1,1], ceil_mode=1"
    pad = "pads = Constant<value = int64[6] {0,0,1,0,0,1}>()  padded = Pad(x, pads)"
    yield line(
        "max_pool_ceil_mode_drops_a_window_without_input",
        f"y = MaxPool<kernel_shape=[2], {ceil}>(x)",
        [1, 2, 3, 4, 5],
        [1, 3, 5],
    )
    yield line(
        "average_pool_ceil_mode_drops_a_window_without_input",
        f"y = AveragePool<kernel_shape=[2], {ceil}>(x)",
        [1, 2, 3, 4, 5],
        [1, 2.5, 4.5],
    )
    yield line(
        "average_pool_counts_padding_but_not_the_overhang",
        f"y = AveragePool<kernel_shape=[3], count_include_pad=1, {ceil}>(x)",
        [1, 2, 3, 4],
        [1, 3, 2],
    )
    yield line(
        "max_pool_same_lower_pads_in_front",
        'y = MaxPool<kernel_shape=[2], auto_pad="SAME_LOWER">(x)',
        [-1, -2, -3],
        [-1, -1, -2],
    )
    yield line(
        "zero_pad_before_max_pool_takes_part_in_the_maximum",
        f"{pad}  y = MaxPool<kernel_shape=[2]>(padded)",
        [-2, -4],
        [0, -2, 0],
        opset=17,
    )
    yield line(
        "zero_pad_before_average_pool_takes_part_in_the_average",
        f"{pad}  y = AveragePool<kernel_shape=[2]>(padded)",
        [-2, -4],
        [-1, -3, -2],
        opset=17,
    )
    yield line(
        "conv_same_padding_accounts_for_dilation",
        'y = Conv<dilations=[2], auto_pad="SAME_UPPER">(x, w)',
        [1, 2, 3, 4, 5],
        [310, 420, 531, 42, 53],
    )
    yield line(
        "conv_transpose_same_upper_trims_the_end",
        'y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, w)',
        [1, 2],
        [1, 10, 102, 20],
    )
    yield line(
        "conv_transpose_same_lower_trims_the_front",
        'y = ConvTranspose<strides=[2], auto_pad="SAME_LOWER">(x, w)',
        [1, 2],
        [10, 102, 20, 200],
    )


def resize():
    mode = "coordinate_transformation_mode"
    yield case(
        "resize_nearest_honours_its_coordinate_and_rounding_modes",
        f"""(float[1,1,1,3] x) => (float[1,1,1,5] y, float[1,1,1,5] z) <int64[4] n = {{1,1,1,5}}> {{
            y = Resize<{mode}="asymmetric", nearest_mode="floor">(x, "", "", n)
            z = Resize(x, "", "", n) }}""",
        ({"x": [[[[0, 1, 2]]]]}, [[[[[0, 0, 1, 1, 2]]]], [[[[0, 0, 1, 2, 2]]]]]),
        tol=EXACT,
    )
    yield case(
        "resize_linear_to_length_one_honours_its_coordinate_mode",
        f"""(float[1,1,1,4] x) => (float[1,1,1,1] y, float[1,1,1,1] z) <int64[4] n = {{1,1,1,1}}> {{
            y = Resize<mode="linear", {mode}="half_pixel">(x, "", "", n)
            z = Resize<mode="linear", {mode}="pytorch_half_pixel">(x, "", "", n) }}""",
        ({"x": [[[[1, 2, 3, 4]]]]}, [[[[[2.5]]]], [[[[1]]]]]),
    )


def convolutions():
    noise = noise_source(5)

    def conv_case(name, w, images, **attributes):
        text = ", ".join(f"{key}={value}" for key, value in attributes.items())
        graph = f"(float[N,C,H,W] x) => (float[N,M,P,Q] y) {{ y = Conv<{text}>(x, w) }}"
        runs = [({"x": x}, [conv(x, w, **attributes)]) for x in images]
        return case(name, graph, *runs, weights={"w": w}, tol=LONG_SUM)

    yield conv_case(
        "depthwise_conv_honours_unequal_dilations",
        noise(4, 1, 3, 3),
        [noise(1, 4, 5, 5), noise(2, 4, 3, 19)],
        group=4,
        dilations=[2, 8],
        pads=[2, 8, 2, 8],
    )
    yield conv_case(
        "grouped_conv_keeps_groups_apart", noise(6, 2, 3, 3), [noise(2, 4, 5, 6)], group=2
    )
    yield conv_case(
        "depthwise_conv_honours_a_channel_multiplier",
        noise(16, 1, 3, 3),
        [noise(1, 8, 7, 6)],
        group=8,
        strides=[2, 2],
    )
    yield conv_case(
        "depthwise_conv_handles_images_smaller_than_the_kernel",
        noise(17, 1, 3, 3),
        [noise(1, 17, h, w) for h in range(1, 5) for w in range(1, 5)],
        group=17,
        pads=[1, 1, 1, 1],
    )
    w = noise(64, 64, 3, 3) / 32
    yield conv_case(
        "wide_3x3_conv_handles_every_leftover_tile",
        w,
        [noise(1, 64, h, 21 - h) for h in range(1, 21)],
        pads=[1, 1, 1, 1],
    )
    x = noise(1, 64, 20, 20)
    x[0, 37, 9, 6] = nan
    yield conv_case("one_nan_pixel_reaches_only_its_3x3_neighbourhood", w, [x], pads=[1, 1, 1, 1])
    x, w = rounded(1000 + noise(1, 64, 14, 14)), rounded(w - w.mean((2, 3), keepdims=True))
    yield case(
        "zero_sum_kernels_cancel_a_large_offset",
        "(float[1,64,14,14] x) => (float[1,64,12,12] y) { y = Conv(x, w) }",
        ({"x": x}, [conv(x, w)]),
        weights={"w": w},
        tol=LARGE_MEAN,
    )


@each_case(windows, resize, convolutions)
def test_hard_case(case, optimize):
    check_case(case, optimize)
