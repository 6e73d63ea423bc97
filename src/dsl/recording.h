// What a traced function has done, and the graph that does the same.
#pragma once

#include <optional>
#include <variant>

#include "dsl/definition.h"

namespace tilecast::dsl {

struct Recording {
  /// What a buffer holds from one write to the next. It fills the buffer, in any order of axes.
  struct Version {
    DType dtype;
    Layout layout;
  };

  struct View {
    int version;
    Layout layout;  ///< In that version's buffer.
  };
  /// A tensor is one that the function closes over, or has made from numbers.
  using Source = std::variant<View, Tensor>;

  struct Step {
    /// An empty operator broadcasts its input.
    std::variant<Op, Definition> work;
    std::vector<Source> inputs;
    int result;  ///< The first of its versions.
  };

  int arguments = 0;  ///< They are the first versions.
  std::vector<Version> versions;
  std::vector<Step> steps;
  std::vector<Source> outputs;
};

struct Replay {
  std::unique_ptr<Graph> graph;
  /// Its inputs after the arguments: the tensors that others hold too, and so may change.
  std::vector<Tensor> captured;
};

Replay replay(const Recording& recording, int threads);

}  // namespace tilecast::dsl
