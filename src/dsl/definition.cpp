// An operator as the DSL defines it: matching its placeholders with values.
#include "dsl/definition.h"

#include <algorithm>

#include "base/text.h"

namespace tilecast::dsl {
namespace {

[[noreturn]] void refuse_shape(const Term& placeholder, const Fact& given, const Sizes& sizes) {
  const auto is_known = [](const auto& entry) { return entry.second.known(); };
  std::vector<std::string> known;
  for (const auto& entry : sizes) {
    if (is_known(entry)) known.push_back(fmt::format("{} = {}", entry.first, entry.second));
  }
  fail(ErrorKind::value, "input \"{}\" has shape {}, but must have shape {}{}{}", placeholder->name,
       *given.shape, shape_text(*placeholder), known.empty() ? "" : ", with ", join(known));
}

}  // namespace

Binding bind_sizes(const Terms& placeholders, std::span<const Fact* const> inputs) {
  if (inputs.size() != placeholders.size()) {
    fail(ErrorKind::value, "{} inputs were given, but the operator takes {}: {}", inputs.size(),
         placeholders.size(), join(placeholders, &TermNode::name));
  }
  Binding binding;
  for (int i = 0; i < count(inputs); ++i) {
    const TermNode& declared = *placeholders[i];
    const Fact& given = *inputs[i];
    check(given.dtype == declared.dtype, "input \"{}\" is {}, but must be {}", declared.name,
          given.dtype, declared.dtype);
    if (!given.shape) throw Undecided();
    if (given.shape->size() != count(declared.shape)) refuse_shape(placeholders[i], given, {});
    for (int axis = 0; axis < given.shape->size(); ++axis) {
      const TermNode& size = *declared.shape[axis];
      if (size.kind == Kind::size) binding.sizes.emplace(size.name, (*given.shape)[axis]);
    }
  }
  for (int i = 0; i < count(inputs); ++i) {
    Dim& agrees = binding.agreements.emplace_back(1);
    for (int axis = 0; axis < inputs[i]->shape->size(); ++axis) {
      const Dim size = evaluate(placeholders[i]->shape[axis], binding.sizes);
      agrees = agrees * equal(size, (*inputs[i]->shape)[axis]);
    }
    if (agrees == 0) refuse_shape(placeholders[i], *inputs[i], binding.sizes);
  }
  return binding;
}

}  // namespace tilecast::dsl
