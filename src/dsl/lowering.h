// From formulas to the graph's own operators, which the usual rewrites then fuse.
#pragma once

#include "dsl/definition.h"
#include "graph/builder.h"

namespace tilecast::dsl {

/// A formula's values at all positions, as a node that broadcasts against its frame.
struct Value {
  Node* node;
  std::uint32_t slots = 0;  ///< Bit s says that it has the full size along slot s.
};

/// The axes that a formula is laid out over. Each has a slot: an axis of the nodes, from the left.
struct Frame {
  Shape extents;
  std::map<const TermNode*, int> slots = {};
  /// Of the stage, until a product has taken them.
  const LoopNest* loops = nullptr;
  std::map<const TermNode*, Value> values = {};

  int rank() const { return extents.size(); }
  std::uint32_t slots_of(const AxisSet& axes) const;
};

/// A sum of products, as the matrix engine takes it.
struct Factors {
  Terms left, right;
  const TermNode* rows;     ///< An axis that only the left factors have.
  const TermNode* columns;  ///< One that only the right factors have.
};

/// `axes` are those that `sum` depends on; the later ones are preferred as rows and columns.
std::optional<Factors> factors_of(const TermNode& sum, const AxisSet& axes);

class Lowering : public Builder {
 public:
  Lowering(const Definition& definition, Graph& graph, std::span<Node* const> inputs,
           Setting setting);

  /// A stage or an input, with its own shape.
  Node* tensor(const Term& term);
  /// The same, but a plan refuses it if any axis of the operator has a negative size.
  Node* output(const Term& term);

 private:
  struct Linear {
    std::vector<Dim> steps;  ///< For each slot.
    Dim start;
  };
  struct Stage {
    Term body;
    std::optional<LoopNest> loops;
    bool inlines = false;
  };

  // In lowering.cpp.
  void add_stage(const Term& stage, const Definition& definition);
  /// Names the nodes that are added next, unless a model's node does. Returns the last names.
  std::vector<Source> work_for(std::vector<Source> sources);
  Node* compute(const Term& stage);
  Value lower(const Term& term, Frame& frame);
  Value lower_new(const Term& term, Frame& frame);
  Value call(const TermNode& term, Frame& frame);
  Node* sizes(const std::vector<Dim>& elements, bool as_list = true);
  Dim extent(const TermNode& axis) const { return evaluate(axis.args[0], sizes_); }
  void note_extent(const TermNode& axis);
  /// `value` with the full size along `slots` too.
  Node* spread(Value value, const Frame& frame, std::uint32_t slots);
  /// `x`, whose axes go to `slots` of `rank`.
  Node* place(Node* x, const Dims& slots, int rank);
  /// The reverse, for an `x` that varies along no other slots. It gets their full sizes.
  Node* unplace(Node* x, const Dims& slots, const Frame& frame);

  // In lower_reads.cpp.
  Value read(const Term& term, Frame& frame);
  /// What the affine indices of a read reach. Its axes are the slots `before`, then the tensor's
  /// own axes `whole`, and then the slots `after`.
  Node* view(const Term& term, const Frame& frame, const Dims& before, const Dims& whole,
             const Dims& after);
  Value inline_stage(const Term& stage, const Dims& slots, const Frame& frame);
  Linear linear(const Term& index, const Frame& frame) const;
  /// `source` with room for all its guarded reads, and where each of its axes starts in that.
  const std::pair<Node*, Shape>& padded(const Term& source);
  Value gather(const Term& term, Frame& frame);

  // In lower_sums.cpp.
  Value reduce(const TermNode& term, Frame& frame);
  Value multiply(const TermNode& sum, const Factors& factors, Frame& frame);
  /// The mean, if `divisor` is the number of elements that `sum` adds up. Otherwise null.
  Node* as_mean(const Node* sum, const Term& divisor, bool reciprocal);

  Setting setting_;
  Sizes sizes_;
  struct Doubt {
    Dim size;
    std::string rule;
  };
  std::vector<Doubt> doubts_;  // The sizes of axes that may turn out to be negative.
  std::map<const TermNode*, Stage> stages_;
  std::map<const TermNode*, Node*> tensors_;
  std::map<std::pair<const TermNode*, std::vector<int64_t>>, Value> inlined_;
  std::map<const TermNode*, std::pair<Node*, Shape>> padded_;
  Terms padded_reads_;
  std::map<const Node*, Dim> summands_;
  std::vector<Source> sources_;
};

}  // namespace tilecast::dsl
