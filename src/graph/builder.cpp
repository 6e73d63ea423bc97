// Shorthands for adding the common operators to a graph.
#include "graph/builder.h"

#include "ops/assemble.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast {

Node* Builder::scalar(double value, DType dtype) { return constant(scalar_tensor(value, dtype)); }

Node* Builder::list(std::vector<Dim> elements) {
  const int64_t size = count(elements);
  return graph_.computed(std::move(elements), {size});
}

Node* Builder::apply(Fn fn, std::vector<Node*> inputs) {
  return map(std::move(inputs), [&](std::span<const Expr> args) { return Expr::apply(fn, args); });
}

Node* Builder::map(std::vector<Node*> inputs, FunctionRef<Expr(std::span<const Expr>)> formula) {
  std::vector<Expr> args;
  args.reserve(inputs.size());
  for (const Node* input : inputs) args.push_back(Expr::input(count(args), input->dtype()));
  return add(Elementwise{formula(args)}, std::move(inputs));
}

Node* Builder::cast(Node* x, DType dtype) {
  return x->dtype() == dtype ? x : add(Elementwise{Expr::input(0, x->dtype()).cast(dtype)}, {x});
}

Node* Builder::reshape(Node* x, const Shape& shape) {
  return add(Reshape{}, {x, list({shape.begin(), shape.end()})});
}

Node* Builder::reshape_like(Node* x, Node* like) {
  return add(Reshape{}, {x, add(ShapeOf{}, {like})});
}

Node* Builder::transpose(Node* x, const Dims& axes) { return add(Transpose{.axes = axes}, {x}); }

Node* Builder::slice(Node* x, int64_t axis, Dim start, Dim end) {
  return add(Slice{}, {x, list({start}), list({end}), list({axis})});
}

Node* Builder::size(Node* x, int64_t axis) {
  return add(ShapeOf{axis, axis == -1 ? kMaxRank : axis + 1, true}, {x});
}

Node* Builder::positions(Node* x, int64_t axis) {
  return add(Arange{}, {scalar(0, DType::int64), size(x, axis), scalar(1, DType::int64)});
}

}  // namespace tilecast
