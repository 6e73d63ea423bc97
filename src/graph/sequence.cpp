// Sequences of tensors, made of tensors.
#include "graph/sequence.h"

#include <algorithm>
#include <limits>

#include "ops/bundles.h"
#include "ops/indexing.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
// Beyond this, a node for each piece costs more than the copy that a bundle is.
constexpr int64_t kMostListed = 256;

/// A shape as a row of a bundle's shapes.
Term shape_row(const Term& shape) {
  return shape.list({shape.numel(), shape, shape.like(1).expand({kMaxRank})})
      .slice(0, 0, kShapeRow)
      .reshape({1, kShapeRow});
}

Bundle bundle_of(const Term& tensor) {
  return {tensor.flat(), shape_row(tensor.shape()),
          tensor->rank() < 0 ? std::nullopt : std::optional(tensor->rank())};
}

Term element_counts(const Term& shapes) {
  return shapes.slice(-1, 1, kEnd).reduce(Reduction::product, {-1}).squeeze({-1});
}

/// Where each tensor starts in the data, and then where the last ends.
Term starts_of(const Bundle& bundle) {
  const Term counts = element_counts(bundle.shapes).pad(0, 1, 0);
  return counts.with(CumSum{}, {counts.like(0)});
}

}  // namespace

Sequence::Sequence(const Bundle& bundle)
    : graph_(&bundle.data.graph()), dtype_(bundle.data.dtype()), parts_{{bundle.data, bundle}} {}

Sequence Sequence::split(const Term& x, int64_t axis, const Term& sizes, bool keeps_axis) {
  const Dim pieces = sizes->shape()[0];
  if (below(pieces, kMostListed + 1) && pieces != 0) {
    Sequence result(x.graph(), x.dtype());
    for (int64_t i = 0; i < pieces.value(); ++i) {
      const Term piece = x.with(Split{.axis = axis, .index = i, .pieces = pieces.value()}, {sizes});
      result.append(keeps_axis ? piece : piece.squeeze({axis}));
    }
    return result;
  }
  const int along = normalize_axis(axis, x.rank());
  const Term others = x.list({x.shape(0, along), x.shape(along + 1)});
  const Term row = shape_row(keeps_axis ? x.shape() : others);
  const Term is_cut = equal(row.size(1).iota(), keeps_axis ? 1 + along : -1);
  const Term shapes = select(is_cut, sizes.cast(DType::int64).unsqueeze({1}), row);
  return Sequence(
      Bundle{x.with(SplitFlat{along}, {sizes}), shapes, x.rank() - (keeps_axis ? 0 : 1)});
}

Term Sequence::length() const {
  const auto single = static_cast<double>(
      std::ranges::count(parts_, false, [](const Part& part) { return part.bundle.has_value(); }));
  Term length(*graph_, Builder(*graph_).scalar(single, DType::int64));
  for (const Part& part : parts_) {
    if (part.bundle) length = length + part.bundle->shapes.size(0);
  }
  return length;
}

std::optional<int> Sequence::known_index(const Term& position, int beyond) const {
  const auto is_bundle = [](const Part& part) { return part.bundle.has_value(); };
  if (!position->is_constant() || std::ranges::any_of(parts_, is_bundle)) return std::nullopt;
  const int64_t index = to_integers(position.reshape({})->fact.constant)[0];
  if (index < -count(parts_) || index >= count(parts_) + beyond) {
    fail(ErrorKind::index, "position {} is out of range for a sequence of {}", index,
         parts_.size());
  }
  return static_cast<int>(index < 0 ? index + count(parts_) : index);
}

Term Sequence::at(const Term& position) const {
  if (const std::optional<int> index = known_index(position, 0)) return parts_[*index].data;
  // Places are gathered, not sliced, so that one plan serves every tensor of a shape.
  const Bundle all = bundled();
  const Term index = position.reshape({});
  const Term row = all.shapes.gather(0, index);
  const Term shape = all.rank ? row.slice(0, 1, 1 + *all.rank) : row.slice(0, 1, row.at(0, 0) + 1);
  const Term start = starts_of(all).slice(0, 0, -1).gather(0, index);
  return all.data.gather(0, start + element_counts(row).iota()).reshape({shape});
}

Bundle Sequence::bundled() const {
  if (parts_.empty()) {
    return {Term(*graph_, graph_->constant(empty({0}, dtype_))),
            Term(*graph_, graph_->constant(empty({0, kShapeRow}, DType::int64)))};
  }
  std::vector<Term> data;
  std::vector<Term> shapes;
  std::optional<int> rank;
  for (const Part& part : parts_) {
    const Bundle bundle = part.bundle ? *part.bundle : bundle_of(part.data);
    rank = data.empty() || rank == bundle.rank ? bundle.rank : std::nullopt;
    data.push_back(bundle.data);
    shapes.push_back(bundle.shapes);
  }
  return {concat(data, 0), concat(shapes, 0), rank};
}

Term Sequence::joined(int64_t axis, bool new_axis) const {
  check(!parts_.empty(), "the sequence is empty");
  std::vector<Term> tensors;
  for (const Part& part : parts_) {
    if (part.bundle) {
      const Bundle all = bundled();
      return all.data.with(JoinBundle{axis, new_axis, all.rank.value_or(-1)}, {all.shapes});
    }
    tensors.push_back(part.data);
  }
  return new_axis ? stack(tensors, axis) : concat(tensors, axis);
}

void Sequence::append(const Term& tensor) {
  check(tensor.dtype() == dtype_, "a sequence of {} cannot hold {}", dtype_, tensor.dtype());
  parts_.push_back({tensor});
}

void Sequence::append(const Sequence& other) { parts_.append_range(other.parts_); }

void Sequence::insert(const Term& position, const Term& tensor) {
  Sequence inserted(*graph_, dtype_);
  inserted.append(tensor);
  splice(position, 0, inserted);
}

Sequence Sequence::compacted() const {
  return count(parts_) > kMostListed ? Sequence(bundled()) : *this;
}

void Sequence::erase(const Term& position) { splice(position, 1, Sequence(*graph_, dtype_)); }

void Sequence::splice(const Term& position, int erased, const Sequence& inserted) {
  if (const std::optional<int> index = known_index(position, 1 - erased)) {
    const auto place = parts_.erase(parts_.begin() + *index, parts_.begin() + *index + erased);
    parts_.insert(place, inserted.parts_.begin(), inserted.parts_.end());
    return;
  }
  const Bundle all = bundled();
  const Term given = position.reshape({}).cast(DType::int64);
  const Term first = select(given < 0, given + length(), given);
  const Term last = first + erased;
  const auto start = [&](const Term& index) {
    return starts_of(all).with(Gather{0, false}, {index});
  };
  *this = Sequence({all.data.slice(0, 0, start(first)), all.shapes.slice(0, 0, first), all.rank});
  append(inserted);
  append(
      Sequence({all.data.slice(0, start(last), kEnd), all.shapes.slice(0, last, kEnd), all.rank}));
}

std::optional<Sequence> Sequence::appended_to(const Bundle& start) const {
  if (parts_.empty() || static_cast<Node*>(parts_[0].data) != start.data) return std::nullopt;
  Sequence rest = *this;
  rest.parts_.erase(rest.parts_.begin());
  return rest;
}

}  // namespace tilecast
