// What the eager functions of nn.h and indexing.h share.
#include "ops/nn_call.h"

namespace tilecast {

Tensor run_recipe(std::string_view name, Settings settings,
                  std::initializer_list<const Tensor*> inputs, int required,
                  FunctionRef<Operand(Schedule&, std::span<const MaybeOperand>)> recipe) {
  PerAxis<const Tensor*> given;
  Dims places;
  for (int i = 0; i < count(inputs); ++i) {
    if (i >= required && !std::data(inputs)[i]->defined()) continue;
    given.push_back(std::data(inputs)[i]);
    places.push_back(i);
  }
  settings.add(places);
  return EagerCall{name, settings.key, given}.run(
      [&](Schedule& schedule, std::span<const Operand> operands) {
        std::vector<MaybeOperand> all(inputs.size());
        for (int i = 0; i < places.size(); ++i) all[places[i]] = operands[i];
        return recipe(schedule, all);
      });
}

void expect_dtype_of(const Operand& input, const Operand& x, std::string_view what) {
  check(x.dtype == input.dtype, "the {} is {}, but must be {} like the input", what, x.dtype,
        input.dtype);
}

Dims for_each_axis(const Dims& values, int rank, std::string_view what) {
  if (values.size() == 1) return Dims::filled(rank, values[0]);
  check(values.size() == rank, "{} {} must have 1 or {} entries", what, values, rank);
  return values;
}

Operand per_channel(const Operand& values, int64_t channels, int rank, std::string_view what) {
  check(values.shape() == Dims{channels}, "the {} has shape {}, but there are {} channels", what,
        values.shape(), channels);
  Layout layout = values.layout;
  while (layout.rank() < rank - 1) layout = layout.with_axis(1);
  return values.with(layout);
}

Operand on_batch(const Operand& image, int rank, FunctionRef<Operand(const Operand&)> apply) {
  if (image.rank() == rank + 2) return apply(image);
  check(image.rank() == rank + 1, "the input must have {} or {} axes, but has shape {}", rank + 1,
        rank + 2, image.shape());
  const Operand batch = apply(image.with(image.layout.with_axis(0)));
  return batch.with(batch.layout.selected(0, 0));
}

}  // namespace tilecast
