// Prepares every operator of a stage for concrete layouts.
#pragma once

#include <map>
#include <vector>

#include "runtime/plan.h"

namespace tilecast {

/// An output that the next run gets as an input. Both are named by their slots.
struct Carry {
  int input;
  int output;
  /// The node that makes the output by extending the input, if there is one. The input must then be
  /// the start of a storage that is its own, and that the run may write to.
  int extender = -1;
};

class Planner {
 public:
  /// `dims` holds the values of the scalar program. `schedule` is empty.
  Planner(const StagedGraph& graph, std::span<const std::optional<int64_t>> dims, Schedule schedule,
          std::span<const Carry> carries = {});

  /// A plan whose steps have no rounds yet, and whose buffers no places.
  Plan plan(const Stage& stage, std::span<const Tensor> slots);

 protected:
  /// What was added to the schedule.
  struct Made {
    Range steps;
    Range buffers;
  };

  bool is_defined(int node) const { return operand_of_[node] >= 0; }
  bool is_needed(int node) const { return needed_.empty() || needed_[node]; }
  void define(int node, Operand operand);
  const Operand& operand(int number);
  Tensor computed_value(const Node& node) const;
  Operand prepare(int number);
  std::vector<Plan::Output> hand_over(const Stage& stage);

  const StagedGraph& graph_;
  std::span<const std::optional<int64_t>> dims_;
  std::span<const Tensor> slots_;
  Schedule schedule_;
  std::vector<bool> needed_;  ///< As needed_nodes gives it.
  std::vector<Made> made_;    ///< By node.
  Made made_for_outputs_{};
  std::vector<Operand> rooms_;  ///< By carry: the result that its extender was offered.

 private:
  Made mark();
  Made since(const Made& before);
  std::optional<int64_t> value_of(Dim dim) const {
    return dim.known() ? dim.value() : dims_[dim.value()];
  }
  /// A node's shape, where it follows from the inputs' before the node is reached.
  std::optional<Dims> foreseen_shape(const Node& node) const;
  /// The place of node `number` in the concatenation that it is a piece of.
  std::optional<Operand> place_in_concat(int number, const Dims& order);
  /// The memory of a concatenation, which is set aside when its first piece asks for it.
  std::optional<Operand> concat_memory(int number, const Dims& order);
  /// The memory of an extended cache: the rest of its storage, or else a new one with room to
  /// spare.
  Operand room_for(int carry);
  void make_offer(int number);
  bool is_read_by_next_alone(std::span<const int> nodes) const;
  bool prepare_chain(std::span<const int> nodes);
  /// An extended cache is handed over where it lies.
  std::optional<Plan::Output> keep_in_room(const Stage::Transfer& output);
  /// The kernel that makes a value writes straight into the caller's tensor where it can.
  Plan::Output hand_over(const Stage::Transfer& output);

  std::vector<int> operand_of_;
  std::span<const Carry> carries_;
  std::vector<Operand> operands_, inputs_;
  std::map<int, Operand> concats_;
  /// Where the first `seen` inputs of a concatenation go along its axis.
  struct Pieces {
    std::map<int, Range> places;
    int seen = 0;
    int64_t end = 0;
  };
  std::map<int, Pieces> pieces_;
};

}  // namespace tilecast
