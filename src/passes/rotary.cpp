// Recognises the half-rotation in rotary embeddings, and reads it through a view instead.
#include "ops/assemble.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/plain_slice.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// The last axis in two halves.
Node* halves(Patch& p, Node* x, int64_t half) {
  const Shape sizes = Shape::filled(x->shape().size() - 1, 0) + Shape{2, half};
  return p.add(Reshape{.zero_copies = true}, {x, p.list({sizes.begin(), sizes.end()})});
}

/// x * cos + concat(-x[half:], x[:half]) * sin.
Rule rotate_half() {
  const Pattern x = any();
  const Pattern cos = any();
  const Pattern sin = any();
  const Pattern low = op<Slice>({x});
  const Pattern high = op<Slice>({x});
  const Pattern rotated = op<Concat>({call(Fn::neg, {high}), low});
  return {"rotary", x * cos + rotated * sin, [=](const Match& m, Patch& p) -> Node* {
            const int last = m[x]->shape().size() - 1;
            const Dim size = m[x]->shape().back();
            const auto is_part = [&](const Pattern& part, Dim start) {
              const std::optional<PlainSlice> slice = plain_slice(*m[part]);
              return slice && slice->axis == last && m[part]->shape().back() * 2 == size &&
                     (slice->start == start || slice->start == start - size);
            };
            const auto is_full = [&](const Pattern& table) {
              return !m[table]->shape().empty() && m[table]->shape().back() == size;
            };
            if (!size.known() || size == 0 || !is_floating(m[x]->dtype()) ||
                m[rotated]->inputs.size() != 2 ||
                normalize_axis(m[rotated]->op.as<Concat>()->axis, last + 1) != last ||
                !is_part(low, 0) || !is_part(high, size / 2) || !is_full(cos) || !is_full(sin)) {
              return p.decline("it does not swap the two halves of a last axis of fixed size");
            }
            const int64_t half = size.value() / 2;
            Node* pairs = halves(p, m[x], half);
            Node* swapped =
                p.add(Slice{}, {pairs, p.list({1}), p.list({-3}), p.list({-2}), p.list({-1})});
            Node* signs = p.constant(from_doubles(std::array{-1.0, 1.0}, {2, 1}, m[x]->dtype()));
            Node* turned =
                p.apply(Fn::mul, {p.apply(Fn::mul, {swapped, signs}), halves(p, m[sin], half)});
            Node* sum =
                p.apply(Fn::add, {p.apply(Fn::mul, {pairs, halves(p, m[cos], half)}), turned});
            const Shape sizes = Shape::filled(sum->rank() - 2, 0) + Shape{size};
            return p.add(Reshape{.zero_copies = true}, {sum, p.list({sizes.begin(), sizes.end()})});
          }};
}

}  // namespace

std::vector<Rule> rotary_rules() { return {rotate_half()}; }

}  // namespace tilecast
