// The eager functions that read and write at indices, and that sort.
#include <tilecast/indexing.h>

#include <array>

#include "expr/formulas.h"
#include "ops/indexing.h"
#include "ops/nn_call.h"
#include "ops/sort.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

Operand as_list(const Operand& index) {
  check(index.rank() <= 1, "the index must have one axis, but has shape {}", index.shape());
  return index.rank() == 0 ? index.with(index.layout.with_axis(0)) : index;
}

/// From the table, the index and the source to the indices and updates of ScatterElements.
using Arrange = FunctionRef<void(Schedule&, const Operand& table, Operand& index, Operand& source)>;

struct Scattering {
  std::string_view name;
  Update update;
  bool in_place;

  Tensor run(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
             Settings settings, Arrange arrange) const {
    settings.add(axis);
    const std::array inputs{&index, &source, &x};
    const EagerCall call{name, settings.key, std::span(inputs).first(in_place ? 2 : 3),
                         in_place ? &x : nullptr};
    check(x.defined(), "{}: the input is missing", name);
    return call.run([&](Schedule& schedule, std::span<const Operand> in) {
      std::array operands{in[2], in[0], in[1]};
      expect_dtype_of(operands[0], operands[2], "source");
      arrange(schedule, operands[0], operands[1], operands[2]);
      const ScatterElements op{axis, update, false};
      return schedule.call(in_place ? Op(InData<ScatterElements>{op}) : Op(op), operands);
    });
  }

  Tensor elements(const Tensor& x, int64_t axis, const Tensor& index,
                  const TensorOrScalar& source) const {
    const Tensor updates =
        source.tensor() != nullptr ? *source.tensor() : empty({}, x.dtype()).fill_(source.scalar());
    return run(x, axis, index, updates, {},
               [](Schedule&, const Operand&, const Operand& places, Operand& values) {
                 if (values.rank() == 0) values.layout = values.layout.broadcast_to(places.shape());
                 check(values.rank() == places.rank() &&
                           std::ranges::equal(places.shape(), values.shape(), std::less_equal()),
                       "the source has shape {}, which does not cover the index's {}",
                       values.shape(), places.shape());
                 values.layout.shape = places.shape();
               });
  }

  Tensor slices(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                Scalar alpha) const {
    return run(x, axis, index, source,
               {alpha.as<double>(), is_floating(alpha.dtype()) ? -1 : alpha.as<int64_t>()},
               [&](Schedule& schedule, const Operand& table, Operand& places, Operand& values) {
                 const int along = normalize_axis(axis, table.rank());
                 places = as_list(places);
                 Dims shape = table.shape();
                 shape[along] = places.shape()[0];
                 check(values.shape() == shape, "the source has shape {}, but must have {}",
                       values.shape(), shape);
                 while (places.rank() < table.rank() - along) {
                   places.layout = places.layout.with_axis(1);
                 }
                 places.layout = places.layout.broadcast_to(shape);
                 if (alpha.as<double>() != 1) values = scaled(schedule, values, alpha);
               });
  }

  static Operand scaled(Schedule& schedule, const Operand& x, Scalar alpha) {
    const Expr value = Expr::input(0, x.dtype);
    if (is_floating(x.dtype)) return schedule.map(value * alpha.as<double>(), {x});
    check(!is_floating(alpha.dtype()), "alpha must be an integer for {}", x.dtype);
    const Expr factor = Expr::integer(DType::int64, alpha.as<int64_t>());
    return schedule.map((value.cast(DType::int64) * factor).cast(x.dtype), {x});
  }
};

}  // namespace

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index) {
  return run_recipe("gather", axis, {&x, &index}, 2, [&](Schedule& schedule, auto in) {
    return schedule.call(GatherElements{axis, false}, {*in[0], *in[1]});
  });
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index) {
  return run_recipe("index_select", axis, {&x, &index}, 2, [&](Schedule& schedule, auto in) {
    return schedule.call(Gather{axis, false}, {*in[0], as_list(*in[1])});
  });
}

Tensor take(const Tensor& x, const Tensor& index) { return evaluate(Take{}, {x, index}); }

Tensor embedding(const Tensor& weight, const Tensor& index) {
  return run_recipe("embedding", {}, {&weight, &index}, 2, [](Schedule& schedule, auto in) {
    check(in[0]->rank() == 2, "the weight must be a matrix, but has shape {}", in[0]->shape());
    return schedule.call(Gather{0, false}, {*in[0], *in[1]});
  });
}

Tensor scatter(const Tensor& x, int64_t axis, const Tensor& index, const TensorOrScalar& source) {
  return Scattering{"scatter", Update::replace, false}.elements(x, axis, index, source);
}

Tensor scatter_(const Tensor& x, int64_t axis, const Tensor& index, const TensorOrScalar& source) {
  return Scattering{"scatter_", Update::replace, true}.elements(x, axis, index, source);
}

Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& index,
                   const TensorOrScalar& source) {
  return Scattering{"scatter_add", Update::add, false}.elements(x, axis, index, source);
}

Tensor scatter_add_(const Tensor& x, int64_t axis, const Tensor& index,
                    const TensorOrScalar& source) {
  return Scattering{"scatter_add_", Update::add, true}.elements(x, axis, index, source);
}

Tensor index_add(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                 Scalar alpha) {
  return Scattering{"index_add", Update::add, false}.slices(x, axis, index, source, alpha);
}

Tensor index_add_(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                  Scalar alpha) {
  return Scattering{"index_add_", Update::add, true}.slices(x, axis, index, source, alpha);
}

Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  return evaluate(ArgSort{axis, descending}, {x});
}

Sorted sort(const Tensor& x, int64_t axis, bool descending) {
  const Tensor indices = argsort(x, axis, descending);
  return {gather(x, axis, indices), indices};
}

Sorted topk(const Tensor& x, int64_t k, int64_t axis, bool largest) {
  const Tensor indices =
      run_recipe("topk", {k, axis, largest}, {&x}, 1, [&](Schedule& schedule, auto in) {
        return schedule.call(ArgSort{axis, largest},
                             {*in[0], schedule.constant(integer_list({&k, 1}))});
      });
  return {gather(x, axis, indices), indices};
}

}  // namespace tilecast
