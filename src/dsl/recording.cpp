// From what a traced function has done to a graph. Layouts become views of the graph's values.
#include "dsl/recording.h"

#include <algorithm>

#include "graph/builder.h"
#include "ops/affine.h"
#include "ops/assemble.h"
#include "ops/reduce.h"
#include "tensor/storage.h"
#include "tensor/values.h"

namespace tilecast::dsl {
namespace {

/// For each axis of the data, as AffineView takes them.
using Maps = std::vector<std::vector<int64_t>>;

bool same_places(const Layout& a, const Layout& b) {
  if (a.shape != b.shape || a.offset != b.offset) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

/// `view` on the axes of `whole`, which is dense. Nothing if it runs on from one into the next.
std::optional<Maps> maps_of(const Layout& view, const Layout& whole) {
  Maps maps(whole.rank(), std::vector<int64_t>(view.rank() + 1));
  Dims left = view.strides;
  int64_t offset = view.offset;
  for (const int64_t axis : whole.axis_order()) {
    if (whole.shape[axis] == 1) continue;
    const int64_t stride = whole.strides[axis];
    std::vector<int64_t>& map = maps[axis];
    int64_t low = map.back() = offset / stride;
    int64_t high = low;
    offset %= stride;
    for (int i = 0; i < view.rank(); ++i) {
      if (view.shape[i] == 1) continue;
      map[i] = left[i] / stride;
      left[i] %= stride;
      (map[i] < 0 ? low : high) += map[i] * (view.shape[i] - 1);
    }
    if (low < 0 || high >= whole.shape[axis]) return std::nullopt;
  }
  return maps;
}

/// The order of axes, if that is all that the view changes.
std::optional<Dims> permutation_of(const Dims& from, const Dims& to, const Maps& maps) {
  Dims axes;
  for (int i = 0; i < to.size() && from.size() == to.size(); ++i) {
    for (int axis = 0; axis < from.size() && axes.size() == i; ++axis) {
      const bool whole = from[axis] == to[i] && (to[i] == 1 || maps[axis][i] == 1);
      if (whole && !axes.contains(axis)) axes.push_back(axis);
    }
  }
  return axes.size() == from.size() && from.size() == to.size() ? std::optional(axes)
                                                                : std::nullopt;
}

class Replayer : public Builder {
 public:
  Replayer(const Recording& recording, Replay& replay)
      : Builder(*replay.graph),
        recording_(recording),
        captured_(replay.captured),
        nodes_(recording.versions.size()),
        reads_(recording.versions.size()) {
    for (const Recording::Step& step : recording.steps) count_reads(step.inputs);
    count_reads(recording.outputs);
  }

  void run() {
    for (int i = 0; i < recording_.arguments; ++i) {
      const auto& [dtype, layout] = recording_.versions[i];
      define(i, input(fmt::format("argument {}", i + 1), dtype, layout.shape));
    }
    for (const Recording::Step& step : recording_.steps) {
      std::vector<Node*> inputs;
      inputs.reserve(step.inputs.size());
      for (const Recording::Source& source : step.inputs) inputs.push_back(read(source));
      if (const auto* definition = std::get_if<Definition>(&step.work)) {
        int version = step.result;
        for (Node* node : lower(*definition, graph_, inputs, Setting::alone))
          define(version++, node);
        graph_.set_cursor(nullptr);
      } else {
        define(step.result, apply_step(std::get<Op>(step.work), inputs, step.result));
      }
    }
    for (const Recording::Source& output : recording_.outputs) graph_.add_output({}, read(output));
  }

 private:
  void count_reads(std::span<const Recording::Source> sources) {
    for (const Recording::Source& source : sources) {
      if (const auto* view = std::get_if<Recording::View>(&source)) ++reads_[view->version];
      const auto* tensor = std::get_if<Tensor>(&source);
      const Storage* storage = tensor != nullptr ? tensor->storage().get() : nullptr;
      if (storage != nullptr && !storage->borrowed() &&
          ++holds_[storage] == tensor->storage().use_count()) {
        private_.push_back(storage);
      }
    }
  }

  void define(int version, Node* node) {
    nodes_[version] = node;
    if (reads_[version] > 1) shared_.push_back(node);
  }

  Node* input(std::string name, DType dtype, const Dims& shape) {
    std::vector<Axis> axes;
    for (const int64_t size : shape) axes.push_back({size});
    return graph_.add_input({std::move(name), dtype, axes});
  }

  Node* sizes(std::span<const int64_t> values) { return constant(integer_list(values)); }

  Node* apply_step(const Op& op, std::vector<Node*> inputs, int version) {
    const Dims& shape = recording_.versions[version].layout.shape;
    if (!op || op.as<Copy>() != nullptr) {
      const bool same = inputs[0]->fact.shape == to_shape(shape);
      return same ? inputs[0] : add(Expand{}, {inputs[0], sizes(shape)});
    }
    const auto* converting = op.as<ReduceAs>();
    const Reduce* reduce = converting != nullptr ? converting : op.as<Reduce>();
    if (reduce == nullptr) return add(op, std::move(inputs));
    if (converting != nullptr) inputs[0] = cast(inputs[0], converting->dtype);
    Reduce joining = *reduce;
    joining.joins = true;
    return add(joining, std::move(inputs));
  }

  Node* read(const Recording::Source& source) {
    if (const auto* tensor = std::get_if<Tensor>(&source)) return capture(*tensor);
    const auto& [version, layout] = std::get<Recording::View>(source);
    for (const auto& [known, node] : views_[version]) {
      if (same_places(known, layout)) return node;
    }
    Node* node = view(nodes_[version], recording_.versions[version].layout, layout);
    if (reads_[version] > 1) shared_.push_back(node);
    return views_[version].emplace_back(layout, node).second;
  }

  Node* capture(const Tensor& tensor) {
    const Storage& storage = *tensor.storage();
    if (std::ranges::contains(private_, &storage)) return constant(tensor);
    for (int i = 0; i < count(captured_); ++i) {
      const Tensor& known = captured_[i];
      if (known.storage() == tensor.storage() && known.layout() == tensor.layout()) {
        return graph_.inputs()[recording_.arguments + i].node;
      }
    }
    captured_.push_back(tensor);
    return input(fmt::format("captured {}", captured_.size()), tensor.dtype(), tensor.shape());
  }

  Node* view(Node* x, const Layout& whole, const Layout& layout) {
    if (same_places(whole, layout)) return x;
    if (Node* kept = with_axes_kept(x, whole, layout)) return kept;
    if (const std::optional<Maps> maps = maps_of(layout, whole))
      return affine(x, layout.shape, *maps);
    const Dims order = whole.axis_order();
    if (order != iota(whole.rank()))
      x = affine(x, pick(whole.shape, order), *maps_of(whole.permuted(order), whole));
    if (layout.is_contiguous() && layout.numel() == whole.numel()) {
      return reshape(x, to_shape(layout.shape));
    }
    return affine(reshape(x, {-1}), layout.shape, *maps_of(layout, Layout::dense({whole.numel()})));
  }

  /// A reduction that keeps its axes can join its neighbours, which a view would prevent.
  Node* with_axes_kept(const Node* x, const Layout& whole, Layout layout) {
    const auto* reduce = x->op.as<Reduce>();
    if (reduce == nullptr || reduce->keeps_axes || layout.rank() != x->inputs[0]->rank())
      return nullptr;
    const std::vector<const Fact*> facts = facts_of(x->inputs);
    const Dims axes = reduce->axes(Inference(facts, nullptr));
    for (int axis = layout.rank() - 1; axis >= 0; --axis) {
      if (axes.contains(axis) && layout.shape[axis] == 1) layout = layout.selected(axis, 0);
    }
    if (!same_places(whole, layout)) return nullptr;
    Reduce keeping = *reduce;
    keeping.keeps_axes = true;
    return add(keeping, x->inputs);
  }

  Node* affine(Node* x, const Dims& shape, const Maps& maps) {
    const bool known = x->rank() >= 0 && is_known(x->shape());
    const Dims from = known ? numbers_of(x->shape()) : Dims{};
    const std::optional<Dims> axes = known ? permutation_of(from, shape, maps) : std::nullopt;
    if (axes == iota(from.size())) return x;
    if (known && x->op.as<Elementwise>() != nullptr && !std::ranges::contains(shared_, x) &&
        shape == moved_shape(shape, maps) && product(shape) <= product(from)) {
      return view_operands(*x, shape, maps);
    }
    if (axes) return transpose(x, *axes);
    std::vector<Node*> inputs{x, sizes(shape)};
    for (const std::vector<int64_t>& map : maps) inputs.push_back(sizes(map));
    return add(AffineView{.text = "a view"}, inputs);
  }

  /// `shape`, with 1 for each axis that moves on none of the data's.
  static Dims moved_shape(Dims shape, const Maps& maps) {
    for (int i = 0; i < shape.size(); ++i) {
      if (std::ranges::all_of(maps, [&](const auto& map) { return map[i] == 0; })) shape[i] = 1;
    }
    return shape;
  }

  /// Views go before element work, so that what follows them joins it in one pass.
  Node* view_operands(const Node& map, const Dims& shape, const Maps& maps) {
    std::vector<Node*> inputs;
    for (Node* input : map.inputs) {
      Maps own(maps.end() - input->rank(), maps.end());
      for (int axis = 0; axis < input->rank(); ++axis) {
        if (input->shape()[axis] == 1) std::ranges::fill(own[axis], 0);
      }
      const bool stays = input->rank() == 0 && map.rank() > 0;
      inputs.push_back(stays ? input : affine(input, moved_shape(shape, own), own));
    }
    return add(map.op, inputs);
  }

  const Recording& recording_;
  std::vector<Tensor>& captured_;
  std::vector<Node*> nodes_;
  std::vector<int> reads_;
  std::vector<const Node*> shared_;
  std::map<const Storage*, long> holds_;
  std::vector<const Storage*> private_;  // Those that the recording alone holds.
  std::map<int, std::vector<std::pair<Layout, Node*>>> views_;
};

}  // namespace

Replay replay(const Recording& recording, int threads) {
  Replay result{std::make_unique<Graph>(threads)};
  Replayer(recording, result).run();
  return result;
}

}  // namespace tilecast::dsl
