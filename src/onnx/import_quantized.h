// What the importers of quantised operators share.
#pragma once

#include "onnx/node_importer.h"

namespace tilecast::onnx {

/// Dequantises `x`, with a scale and a zero point for each `block` along `axis`. A null zero point
/// is 0.
Node* dequantize_blocks(Builder& b, Node* x, Node* scale, Node* zero, int64_t axis, int64_t block);

void add_coded_weight_importers(ImporterTable& table);

}  // namespace tilecast::onnx
