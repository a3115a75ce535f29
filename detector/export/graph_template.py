"""Preprocessing and postprocessing in ONNX's text syntax, as templates for `str.format`.

They mirror `data.inputs.preprocess.fit` and `inference.postprocess` step by step. In a Cast, type 1 is float, 2 is
uint8, 7 is int64 and 11 is double.
"""

# Each of these two defines `rgb`, a float [height, width, 3] image with integer values from 0 to 255.
READ_8_BIT = "rgb = Cast <to = 1> (image)"
READ_HIGH_BIT_DEPTH = """
    black_level = Constant <value = float {{{black_level:.9e}}}> ()
    gain = Constant <value = float {{{gain:.9e}}}> ()
    max_value = Constant <value = float {{255}}> ()
    above_black = Sub (image, black_level)
    amplified = Mul (above_black, gain)
    not_negative = Max (amplified, zero)
    in_range = Min (not_negative, max_value)
    rgb = Round (in_range)
"""

# Each of these two defines `selected`, the int64 [n, 3] rows of `ranked` to output, in descending order of score.
KEEP_ALL_CLASSES = "selected = Identity (ranked)"
KEEP_BEST_CLASS = """
    ranked_image, ranked_label, ranked_row = Split <axis = 1, num_outputs = 3> (ranked)
    ranked_indices = Concat <axis = 1> (ranked_image, ranked_row)
    ranked_boxes = GatherND (padded_boxes, ranked_indices)
    ranked_scores = GatherND (class_scores, ranked)
    batched_boxes = Unsqueeze (ranked_boxes, i0)
    batched_scores = Unsqueeze (ranked_scores, first_two_axes)
    distinct = NonMaxSuppression (batched_boxes, batched_scores, max_detections, class_alternative_iou, nms_floor)
    last_column = Squeeze (i2)
    distinct_ranks = Gather <axis = 1> (distinct, last_column)
    selected = Gather (ranked, distinct_ranks)
"""

# The Network node is a placeholder for the traced network.
PIPELINE = """
immlab ({input_type}[height, width, 3] image)
    => (float[n, 4] boxes, float[n] scores, int64[n] labels, int64[n] predictors)
<
    int64[1] i0 = {{0}}, int64[1] i1 = {{1}}, int64[1] i2 = {{2}}, int64[1] flat = {{-1}},
    int64[2] first_two_axes = {{0, 1}}, int64[4] leading_pads = {{0, 0, 0, 0}}, int64[4] xyxy = {{1, 0, 1, 0}},
    int64[6] sentinel_pads = {{0, 0, 0, 0, 1, 0}}, float sentinel_score = {{1e-30}},
    float zero = {{0}}, float half = {{0.5}}, double one = {{1}},
    double image_size = {{{image_size}}}, int64[1] size_multiple = {{{size_multiple}}},
    float min_score = {{{min_score:.9f}}}, float[1] nms_iou = {{{nms_iou:.9f}}}, float[1] nms_floor = {{0}},
    float[{class_count}] class_min_scores = {{{class_min_scores}}},
    float[1] class_alternative_iou = {{{class_alternative_iou:.9f}}},
    float confident_score = {{{postprocess.CONFIDENT_SCORE}}},
    int64[1] max_low_score_candidates = {{{postprocess.MAX_LOW_SCORE_CANDIDATES}}},
    int64[1] min_detection_limit = {{{postprocess.MIN_DETECTION_LIMIT}}},
    int64[1] max_detections = {{{postprocess.MAX_DETECTIONS}}},
    int64[1] detections_per_confident_box = {{{postprocess.DETECTIONS_PER_CONFIDENT_BOX}}}
>
{{
    size = Shape <end = 2> (image)
    real_size = Cast <to = 11> (size)
    reference_side = {reference_side}
    # Multiply first: OpenVINO miscompiles the quotient of `image_size` and `reference_side`.
    size_product = Mul (real_size, image_size)
    scaled_size = Div (size_product, reference_side)
    rounded_size = Round (scaled_size)
    real_fitted_size = Max (rounded_size, one)
    fitted_size = Cast <to = 7> (real_fitted_size)

    {read_image}
    planes = Transpose <perm = [2, 0, 1]> (rgb)
    pixels = Unsqueeze (planes, i0)
    ratios = Div (size, fitted_size)
    ratio = ReduceMin <keepdims = 0> (ratios)
    two = Squeeze (i2)
    needs_halving = GreaterOrEqual (ratio, two)
    # After a Loop of no iterations, OpenCV 5.1 gives wrong results for later images. An image that needs no halving is
    # therefore doubled, which one iteration reverses exactly.
    repeat_count = Where (needs_halving, i1, i2)
    repeated_size = Mul (size, repeat_count)
    repeated = Resize <mode = "nearest", axes = [2, 3]> (pixels, "", "", repeated_size)
    first_ratio = Max (ratio, two)
    first_condition = GreaterOrEqual (first_ratio, two)
    halved, final_ratio = Loop ("", first_condition, repeated, first_ratio) <
        body = halve (int64 iteration, bool condition, float[1, 3, h, w] source, int64 source_ratio)
            => (bool next_condition, float[1, 3, h2, w2] target, int64 target_ratio)
        {{
            means = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (source)
            shifted_means = Add (means, half)
            target = Floor (shifted_means)
            target_ratio = Div (source_ratio, two)
            next_condition = GreaterOrEqual (target_ratio, two)
        }}
    >
    resized = Resize <mode = "linear", axes = [2, 3]> (halved, "", "", fitted_size)
    rounded = Round (resized)
    bytes = Cast <to = 2> (rounded)
    channels_last = Transpose <perm = [0, 2, 3, 1]> (bytes)
    negated_size = Neg (fitted_size)
    padding = Mod (negated_size, size_multiple)
    pads = Concat <axis = 0> (leading_pads, i0, padding, i0)
    canvas = Pad (channels_last, pads)

    all_boxes, all_scores, all_predictors = Network (canvas)

    real_scale = Div (real_fitted_size, real_size)
    yx_scale = Cast <to = 1> (real_scale)
    scale = Gather (yx_scale, xyxy)
    yx_bounds = Cast <to = 1> (size)
    bounds = Gather (yx_bounds, xyxy)
    unscaled = Div (all_boxes, scale)
    positive = Max (unscaled, zero)
    clipped = Min (positive, bounds)
    starts, ends = Split <axis = 2, num_outputs = 2> (clipped)
    sides = Sub (ends, starts)
    shorter_sides = ReduceMin (sides, i2)
    is_visible = Greater (shorter_sides, zero)

    flat_scores = Reshape (all_scores, flat)
    score_count = Shape (flat_scores)
    # Counts come from a shape, not from ReduceSum: OpenVINO 2026.5 miscompiles a transformer model whose values flow
    # into a size input, such as TopK's.
    is_confident = GreaterOrEqual (flat_scores, confident_score)
    confident_positions = NonZero (is_confident)
    confident_count = Shape <start = 1> (confident_positions)
    max_candidates = Add (max_low_score_candidates, confident_count)
    candidate_count = Min (score_count, max_candidates)
    top_scores, top_indices = TopK (flat_scores, candidate_count)
    lowest_top_score = ReduceMin (top_scores)
    threshold = Max (lowest_top_score, min_score)
    passes_threshold = GreaterOrEqual (all_scores, threshold)
    is_candidate = And (passes_threshold, is_visible)
    masked_scores = Where (is_candidate, all_scores, zero)

    # OpenCV fails on some empty tensors. A sentinel row, which ranks last, keeps all tensors non-empty until the end.
    padded_boxes = Pad (clipped, sentinel_pads)
    padded_scores = Pad (masked_scores, sentinel_pads, sentinel_score)
    class_scores = Transpose <perm = [0, 2, 1]> (padded_scores)
    kept = NonMaxSuppression (padded_boxes, class_scores, max_detections, nms_iou, nms_floor)

    kept_scores = GatherND (class_scores, kept)
    kept_count = Shape (kept_scores)
    is_kept_confident = GreaterOrEqual (kept_scores, confident_score)
    kept_confident_positions = NonZero (is_kept_confident)
    kept_confident_count = Shape <start = 1> (kept_confident_positions)
    scaled_limit = Mul (kept_confident_count, detections_per_confident_box)
    detection_limit = Max (scaled_limit, min_detection_limit)
    detection_count = Min (kept_count, detection_limit, max_detections)
    sorted_scores, order = TopK (kept_scores, detection_count)
    ranked = Gather (kept, order)

    {select_classes}
    selected_scores = GatherND (class_scores, selected)
    selected_image, selected_label, selected_row = Split <axis = 1, num_outputs = 3> (selected)
    selected_labels = Squeeze (selected_label, i1)
    selected_min_scores = Gather (class_min_scores, selected_labels)
    passes_class_threshold = GreaterOrEqual (selected_scores, selected_min_scores)
    is_real = Greater (selected_scores, sentinel_score)
    is_output = And (is_real, passes_class_threshold)
    output_positions = NonZero (is_output)
    output_count = Shape <start = 1> (output_positions)
    # Sorting moves the rejected rows to the end, where Slice drops them.
    masked_output_scores = Where (is_output, selected_scores, zero)
    selected_count = Shape (selected_scores)
    output_scores, output_order = TopK (masked_output_scores, selected_count)
    scores = Slice (output_scores, i0, output_count)
    output_labels = Gather (selected_labels, output_order)
    labels = Slice (output_labels, i0, output_count)
    selected_indices = Concat <axis = 1> (selected_image, selected_row)
    sorted_indices = Gather (selected_indices, output_order)
    output_indices = Slice (sorted_indices, i0, output_count)
    boxes = GatherND (clipped, output_indices)
    predictors = GatherND (all_predictors, output_indices)
}}
"""
