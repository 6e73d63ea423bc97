// Sequences of tensors, made of tensors.
#pragma once

#include <optional>
#include <vector>

#include "graph/term.h"

namespace tilecast {

/// Any number of tensors as two.
struct Bundle {
  Term data;                ///< All their elements, one tensor after another.
  Term shapes;              ///< A row for each: its rank, and then its sizes, filled up with ones.
  std::optional<int> rank;  ///< That all have, if it is known.
};

/// While positions are known in advance it is a list of nodes, and costs nothing in a run. Where
/// they are not, tensors are bundled. Positions may count from the end.
class Sequence {
 public:
  Sequence(Graph& graph, DType dtype) : graph_(&graph), dtype_(dtype) {}
  explicit Sequence(const Bundle& bundle);
  /// The pieces of `x` along `axis`, with the sizes in a list. Unless `keeps_axis`, all are 1.
  static Sequence split(const Term& x, int64_t axis, const Term& sizes, bool keeps_axis);

  DType dtype() const { return dtype_; }
  Term length() const;
  Term at(const Term& position) const;
  Bundle bundled() const;
  /// The same tensors in few parts, so that each changed copy of it is small.
  Sequence compacted() const;
  /// The concatenation along `axis`, which may be a new one.
  Term joined(int64_t axis, bool new_axis) const;

  void append(const Term& tensor);
  void append(const Sequence& other);
  void insert(const Term& position, const Term& tensor);
  void erase(const Term& position);

  /// What has been appended to `start`, if this was made from it in that way alone.
  std::optional<Sequence> appended_to(const Bundle& start) const;

 private:
  /// `position` as an index of `parts_`, if both are known. It may be up to `beyond` past the last.
  std::optional<int> known_index(const Term& position, int beyond) const;
  /// Puts `inserted` in the place of `erased` tensors, which are 0 or 1.
  void splice(const Term& position, int erased, const Sequence& inserted);

  struct Part {
    Term data;
    std::optional<Bundle> bundle;  ///< Without it, `data` is one tensor.
  };

  Graph* graph_;
  DType dtype_;
  std::vector<Part> parts_;
};

}  // namespace tilecast
