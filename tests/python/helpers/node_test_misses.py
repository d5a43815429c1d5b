"""The node tests of the onnx package that do not pass, without their prefix `test_`."""

from collections.abc import Callable
from typing import NamedTuple

from helpers import node_test_evidence as evidence


class Refusal(NamedTuple):
    """The model is turned down with an error, which `message` matches."""

    reason: str
    message: str
    tests: str


class Dispute(NamedTuple):
    """The model runs, but what the test expects does not follow from the specification."""

    reason: str
    show: Callable
    tests: str


REFUSED = [
    Refusal(
        "Compiled code only compares and moves strings, and makes no new ones.",
        "this operator is not supported",
        """
        regex_full_match_basic regex_full_match_email_domain
        regex_full_match_empty string_concat string_concat_broadcasting string_concat_empty_string
        string_concat_utf8 string_concat_zero_dimensional string_split_basic
        string_split_consecutive_delimiters string_split_empty_string_delimiter
        string_split_empty_tensor string_split_maxsplit string_split_no_delimiter
        strnormalizer_export_monday_casesensintive_lower
        strnormalizer_export_monday_casesensintive_nochangecase
        strnormalizer_export_monday_casesensintive_upper strnormalizer_export_monday_empty_output
        strnormalizer_export_monday_insensintive_upper_twodim strnormalizer_nostopwords_nochangecase
        """,
    ),
    Refusal(
        "Images are not decoded.",
        "this operator is not supported",
        """
        image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
        image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb
        image_decoder_decode_png_rgb image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb
        image_decoder_decode_webp_rgb
        """,
    ),
]

DISPUTED = [
    Dispute(
        "They expect NumPy's random stream, which the specification does not fix.",
        evidence.both_are_draws_of_one_distribution,
        """
        bernoulli bernoulli_double bernoulli_double_expanded bernoulli_expanded bernoulli_seed
        bernoulli_seed_expanded training_dropout training_dropout_default
        training_dropout_default_mask training_dropout_mask
        """,
    ),
    Dispute(
        "It counts what ceil_mode lets a window hang past the padding as padding, unlike ONNX "
        "Runtime and PyTorch.",
        evidence.onnxruntime_fails_alike,
        """
        averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True
        """,
    ),
    Dispute(
        "They expect the digits of log(1 + tiny), which the spelled-out graph rounds away in its "
        "sum.",
        evidence.both_references_fail_alike,
        """
        logsoftmax_small_log_probability_float32_axis_-1_expanded
        logsoftmax_small_log_probability_float32_axis_-1_expanded_ver18
        logsoftmax_small_log_probability_float32_axis_0_expanded
        logsoftmax_small_log_probability_float32_axis_0_expanded_ver18
        logsoftmax_small_log_probability_float32_axis_1_expanded
        logsoftmax_small_log_probability_float32_axis_1_expanded_ver18
        logsoftmax_small_log_probability_float64_axis_-1_expanded
        logsoftmax_small_log_probability_float64_axis_-1_expanded_ver18
        logsoftmax_small_log_probability_float64_axis_0_expanded
        logsoftmax_small_log_probability_float64_axis_0_expanded_ver18
        logsoftmax_small_log_probability_float64_axis_1_expanded
        logsoftmax_small_log_probability_float64_axis_1_expanded_ver18
        """,
    ),
    Dispute(
        "It expects NumPy's float16 rounding at each step, whose own error uses up most of the "
        "tolerance.",
        evidence.ours_is_nearer_to_exact_attention,
        """
        attention_4d_causal_fp16_expanded
        """,
    ),
    Dispute(
        "They expect NumPy's rounding noise, to within 1e-7, where the exact result is 0.",
        evidence.the_exact_transform_fails_alike,
        """
        dft_inverse dft_inverse_opset19
        """,
    ),
]
