// The discrete Fourier transform. Short ones are matrix products, and long ones are cut into those,
// so the work grows as n log n for every length.
#include "ops/fourier.h"

#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "expr/formulas.h"
#include "ops/assemble.h"
#include "ops/eager.h"
#include "ops/matmul.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

using Complex = std::complex<double>;

/// All operands are [rows, parts, length].
class Transform {
 public:
  Transform(Schedule& schedule, DType dtype, bool inverse)
      : schedule_(schedule), dtype_(dtype), inverse_(inverse) {}

  Operand operator()(const Operand& x) {
    // Up to these lengths a product costs less than the passes over memory that a cut adds.
    constexpr int64_t kLongestCut = 64;
    constexpr int64_t kLongestPrime = 512;
    const int64_t length = x.shape()[2];
    auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
    while (length % factor != 0) --factor;
    if (length <= (factor == 1 ? kLongestPrime : kLongestCut)) return by_matrix(x);
    return factor == 1 ? by_convolution(x) : by_factors(x, factor, length / factor);
  }

 private:
  /// The `order`th root of unity in the transform's direction, to a power. Quarter turns are exact.
  Complex root(int64_t power, int64_t order) const {
    const int64_t quarters = 4 * (power % order);
    Complex z = std::polar(1.0, std::numbers::pi / 2 * static_cast<double>(quarters % order) /
                                    static_cast<double>(order));
    for (int64_t i = 0; i < quarters / order; ++i) z = {-z.imag(), z.real()};
    return inverse_ ? z : std::conj(z);
  }

  Operand constant(const std::vector<double>& values, const Dims& shape) {
    return schedule_.constant(from_doubles(values, shape, dtype_));
  }

  Operand by_matrix(const Operand& x) {
    const int64_t parts = x.shape()[1];
    const int64_t n = x.shape()[2];
    std::vector<Complex> roots(n);
    for (int64_t i = 0; i < n; ++i) roots[i] = root(i, n);
    std::vector<double> matrix(parts * n * 2 * n);
    for (int64_t row = 0; row < parts * n; ++row) {
      for (int64_t k = 0; k < n; ++k) {
        const Complex z = roots[row * k % n];
        matrix[2 * row * n + k] = row < n ? z.real() : -z.imag();
        matrix[(2 * row + 1) * n + k] = row < n ? z.imag() : z.real();
      }
    }
    const Operand y = schedule_.call(MatMul{}, {schedule_.reshape(x, {x.shape()[0], parts * n}),
                                                constant(matrix, {parts * n, 2 * n})});
    return schedule_.reshape(y, {x.shape()[0], 2, n});
  }

  /// x [rows, 2, ...] times `factors`, one for each of its last axes' elements.
  Operand times(const Operand& x, std::span<const Complex> factors) {
    std::vector<double> same;
    std::vector<double> crossed(2 * factors.size());
    for (const Complex& z : factors) {
      crossed[same.size()] = -z.imag();
      crossed[same.size() + factors.size()] = z.imag();
      same.push_back(z.real());
    }
    const Dims shape = x.shape().slice(2, x.rank());
    const auto in = [&](int i) { return Expr::input(i, dtype_); };
    return schedule_.map(in(0) * in(1) + in(2) * in(3),
                         {x, constant(same, shape), x.with(x.layout.sliced(1, 1, 2, -1)),
                          constant(crossed, Dims{2} + shape)});
  }

  /// Transforms x [rows, parts, n, m] along n, and gives [rows, 2, m, n].
  Operand across(const Operand& x) {
    const Dims& shape = x.shape();
    const Operand lines = schedule_.reshape(x.with(x.layout.permuted({0, 3, 1, 2})),
                                            {shape[0] * shape[3], shape[1], shape[2]});
    const Operand y = schedule_.reshape((*this)(lines), {shape[0], shape[3], 2, shape[2]});
    return y.with(y.layout.permuted({0, 2, 1, 3}));
  }

  /// Cooley and Tukey's.
  Operand by_factors(const Operand& x, int64_t n, int64_t m) {
    std::vector<Complex> twiddles(m * n);
    for (int64_t i = 0; i < m * n; ++i) twiddles[i] = root(i / n * (i % n), m * n);
    const Operand first = across(schedule_.reshape(x, {x.shape()[0], x.shape()[1], n, m}));
    const Operand second = across(times(first, twiddles));
    return schedule_.reshape(second.with(second.layout.permuted({0, 1, 3, 2})),
                             {x.shape()[0], 2, m * n});
  }

  /// Bluestein's: between two chirps, the transform is a convolution, of any length that suits.
  Operand by_convolution(const Operand& x) {
    const int64_t n = x.shape()[2];
    const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * n - 1)));
    std::vector<Complex> chirp(padded);
    std::vector<double> filter(2 * padded);
    for (int64_t i = 0; i < n; ++i) {
      chirp[i] = root(i * i, 2 * n);
      for (const int64_t at : {i, (padded - i) % padded}) {
        filter[at] = chirp[i].real() / static_cast<double>(padded);
        filter[padded + at] = -chirp[i].imag() / static_cast<double>(padded);
      }
    }
    const std::vector<double> parts = to_doubles(
        evaluate(Fourier{}, std::array{from_doubles(filter, {2, padded}, DType::float64)}, 1,
                 &allocate_unpooled));
    std::vector<Complex> response(padded);
    for (int64_t i = 0; i < padded; ++i) response[i] = {parts[i], parts[padded + i]};

    const Tensor pads = integer_list(Dims{0, 0, 0, 0, 2 - x.shape()[1], padded - n});
    Operand y = schedule_.call(Pad{}, {x, schedule_.constant(pads), constant({0}, {})});
    y = Transform(schedule_, dtype_, false)(times(y, chirp));
    y = Transform(schedule_, dtype_, true)(times(y, response));
    return times(y.with(y.layout.sliced(2, 0, n)), std::span(chirp).first(n));
  }

  Schedule& schedule_;
  DType dtype_;
  bool inverse_;
};

}  // namespace

void Fourier::infer(Inference& in) {
  check_supported(in.dtype(0) == DType::float32 || in.dtype(0) == DType::float64,
                  "{} is not supported", in.dtype(0));
  Shape shape = in.shape(0);
  check(shape.size() >= 2, "{} is no signal", in.describe(0));
  Dim& parts = shape[shape.size() - 2];
  check(!below(parts, 1) && !below(2, parts),
        "a signal's last axis must hold its real and perhaps its imaginary part, but has size {}",
        parts);
  parts = 2;
  in.set_shape(shape);
}

Operand Fourier::prepare(Call& call) const {
  const Dims& shape = call[0].shape();
  const int outer = shape.size() - 2;
  // A prime length is padded up to fourfold, and has several tables.
  call.schedule.expect_table(shape.back(), 8);
  const Operand rows = call.schedule.reshape(
      call[0], Dims{product(shape.slice(0, outer))} + shape.slice(outer, shape.size()));
  return call.schedule.reshape(Transform(call.schedule, rows.dtype, inverse)(rows),
                               call.result_shape());
}

}  // namespace tilecast
