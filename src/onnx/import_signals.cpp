// Importers of Fourier transforms, their windows and the mel filters.
#include <numbers>

#include "expr/formulas.h"
#include "graph/loop.h"
#include "onnx/conditions.h"
#include "onnx/node_importer.h"
#include "ops/fourier.h"

namespace tilecast::onnx {
namespace {

/// x [..., parts, any length], cut or filled with zeros to `length`.
Term with_length(const Term& x, const Term& length) { return x.pad(-1, 0, length - x.size(-1)); }

Term lower_half(const Term& spectrum) { return spectrum.slice(-1, 0, spectrum.size(-1) / 2 + 1); }

/// The real signal of `length` whose spectrum starts with `half`.
Term from_half_spectrum(const Term& half, const Term& length) {
  // A frequency that has a mirror image stands for both.
  const Term frequency = length.iota();
  const Term weight = ((0 < frequency) & (frequency * 2 < length)).cast(half.dtype()) +
                      (frequency * 2 <= length).cast(half.dtype());
  return (with_length(half, length) * weight).with(Fourier{true}).slice(-2, 0, 1);
}

Term transform_along(NodeImporter& n, int64_t axis) {
  const bool inverse = n.flag("inverse");
  const bool one_sided = n.flag("onesided");
  const int along = normalize_axis(axis, n.term(0).rank());
  check(along < n.term(0).rank() - 1, "the last axis holds the parts of a number, not a signal");
  Term x = n.term(0).widened().move_axis(along, -1);
  const bool given = n.optional_input(1) != nullptr;
  const Term length = given                  ? n.number(1, DType::int64)
                      : inverse && one_sided ? (x.size(-1) - 1) * 2
                                             : x.size(-1);
  x = inverse && one_sided ? from_half_spectrum(x, length)
                           : (given ? with_length(x, length) : x).with(Fourier{inverse});
  if (inverse) x = x / length.cast(x.dtype());
  if (one_sided && !inverse) x = lower_half(x);
  return x.move_axis(-1, along).cast(n.input(0)->dtype());
}

Node* dft(NodeImporter& n) {
  if (n.opset() < 20) return transform_along(n, n.integer("axis", 1));
  const Term given = n.number(2, DType::int64, -2);
  if (given->is_constant()) return transform_along(n, *given->fact.constant.data<int64_t>());
  const int axes = n.term(0).rank() - 1;
  const Term along = select(given < 0, given + (axes + 1), given);
  const Term axis = provided(along, (0 <= along) & (along < axes),
                             "the axis must be one of the input's, but not its last");
  // With the conditions first, no transform runs before it is known to be needed.
  std::vector<Term> chosen;
  for (int other = 1; other < axes; ++other) chosen.push_back(equal(axis, other));
  Term y = transform_along(n, 0);
  for (int other = 1; other < axes; ++other) {
    y = choose(chosen[other - 1], transform_along(n, other), y);
  }
  return y;
}

Node* stft(NodeImporter& n) {
  Term x = n.term(0).widened();
  // PyTorch exports a real signal without an axis for its parts.
  if (x.rank() == 2) x = x.unsqueeze({2});
  check(x.rank() == 3, "the signal must have 3 axes, but has {}", x.rank());
  const bool windowed = n.optional_input(2) != nullptr;
  const auto scalar = [&](int input) { return n.number(input, DType::int64); };
  const Term length = n.optional_input(3) != nullptr ? scalar(3)
                      : windowed                     ? n.term(2).size(0)
                                                     : x.size(1);
  const Term starts = ((x.size(1) - length + scalar(1)) / scalar(1)).iota() * scalar(1);
  Term frames = x.move_axis(1, 2).gather(2, starts.unsqueeze({1}) + length.iota()).move_axis(1, 2);
  if (windowed) frames = frames * n.term(2).widened().reshape({length});
  const Term spectra = frames.with(Fourier{});
  return (n.flag("onesided", true) ? lower_half(spectra) : spectra)
      .move_axis(2, 3)
      .cast(n.input(0)->dtype());
}

/// a - b cos(t) + c cos(2 t), over one period.
Node* cosine_window(NodeImporter& n, double a, double b, double c) {
  const Term size = n.term(0).reshape({});
  const Term period = size.cast(DType::float64) - (n.flag("periodic", true) ? 0 : 1);
  const Term angle = size.iota().cast(DType::float64) * (2 * std::numbers::pi) / period;
  return (a - b * angle.apply(Fn::cos) + c * (2 * angle).apply(Fn::cos))
      .cast(n.dtype("output_datatype", DType::float32));
}

Node* hamming_window(NodeImporter& n) {
  if (n.opset() < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(n, n.real("alpha", 0.54), n.real("beta", 0.46), 0);
}

Node* mel_weights(NodeImporter& n) {
  const auto real = [&](int input) { return n.number(input, DType::float64); };
  // The mel scale, but for a factor that cancels.
  const auto pitch = [&](int input) { return (real(input) / 700).apply(Fn::log1p); };
  const Term points = n.term(0).reshape({}) + 2;
  const Term step = (pitch(4) - pitch(3)) / points.cast(DType::float64);
  const Term hertz = (points.iota().cast(DType::float64) * step + pitch(3)).map([](const Expr& x) {
    return exp_minus_one(x);
  }) * 700;
  const Term corners = ((real(1) + 1) * hertz / real(2)).apply(Fn::floor);
  const Term low = corners.slice(0, 0, -2);
  const Term peak = corners.slice(0, 1, -1);
  const Term high = corners.slice(0, 2, points);
  const Term bin = (n.term(1).reshape({}) / 2 + 1).iota().cast(DType::float64).unsqueeze({1});
  const Term slope = select(bin < peak, (bin - low) / (peak - low), (high - bin) / (high - peak));
  return select(equal(bin, peak), slope.like(1), max(slope, 0))
      .cast(n.dtype("output_datatype", DType::float32));
}

}  // namespace

void add_signal_importers(ImporterTable& table) {
  using N = NodeImporter;
  table.insert({
      {"BlackmanWindow", {[](N& n) { return cosine_window(n, 0.42, 0.5, 0.08); }}},
      {"DFT", {dft}},
      {"HammingWindow", {hamming_window}},
      {"HannWindow", {[](N& n) { return cosine_window(n, 0.5, 0.5, 0); }}},
      {"MelWeightMatrix", {mel_weights}},
      {"STFT", {stft}},
  });
}

}  // namespace tilecast::onnx
