// The graph IR. A node is one value: a graph input, a constant, or an operator applied to nodes.
#pragma once

#include <tilecast/value_info.h>

#include <list>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/folding.h"
#include "ops/op.h"

namespace tilecast {

/// A node of the model as its author wrote it.
struct Source {
  std::string type;
  std::string name;

  friend bool operator==(const Source&, const Source&) = default;
};

/// As in `Conv "/layer1/conv1"`.
std::string to_string(const Source& source);

struct Node {
  Op op;  ///< Empty for an input, a constant, and a value that follows from the inputs' shapes.
  std::vector<Node*> inputs;
  std::vector<Node*> users;  ///< Once for each use, in no order.
  Fact fact;
  std::vector<Source> sources;  ///< Those that it does the work of, in their order.
  int pins = 0;                 ///< How often the graph lists it as an input or an output.

  DType dtype() const { return fact.dtype; }
  bool is_constant() const { return fact.constant.defined(); }
  /// -1 if it is unknown.
  int rank() const { return fact.shape ? fact.shape->size() : -1; }
  /// Throws Undecided if the rank is unknown.
  const Shape& shape() const;
  /// Whether `user` alone needs the value.
  bool only_used_by(const Node* user) const;
  void rename(std::string name) { fact.name = name_ = std::move(name); }

 private:
  friend class Graph;
  std::string name_;
  std::list<Node>::iterator place_;
  // Both ends of a use know the other, so that no change has to search a list.
  std::vector<int> place_in_users_;   // For each input.
  std::vector<int> place_in_inputs_;  // For each user.
};

/// The facts of `nodes`, as an Inference takes them.
std::vector<const Fact*> facts_of(std::span<Node* const> nodes);

/// A graph input or output as the model declares it.
struct Port {
  ValueInfo info;
  Node* node;
  Tensor fallback;  ///< For an input that may be left out.
};

/// Nodes stand in an order in which they can run.
class Graph {
 public:
  explicit Graph(int threads) : threads_(threads), folder_(threads) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Node* add_input(ValueInfo info, Tensor fallback = {});
  /// What has been inferred of `node` takes the place of what `info` declares.
  void add_output(ValueInfo info, Node* node);
  void clear_outputs();
  Node* constant(Tensor value);
  /// A value whose elements follow from the graph inputs' shapes.
  Node* computed(std::vector<Dim> elements, const Dims& shape, DType dtype = DType::int64);

  /// The one door for operators: it infers and checks, and then folds. An operator on constants
  /// gives a constant, and arithmetic on shapes moves into the scalar program.
  Node* add(Op op, std::vector<Node*> inputs);

  /// New nodes go before `node`, or at the end for null, and do the work of `sources`.
  void set_cursor(Node* node, std::vector<Source> sources = {});
  /// Puts `value` in the place of input `index` of `user`.
  static void set_input(Node* user, int index, Node* value);
  /// Moves every use of `old` to `replacement`.
  void replace(Node* old, Node* replacement);
  /// Removes `node` if nothing needs it, and so on for its inputs. Returns what they did the work
  /// of.
  std::vector<Source> erase_unused(Node* node);
  void erase_all_unused();

  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  std::list<Node>::iterator place_of(const Node* node) { return node->place_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  DimProgram& dims() { return dims_; }
  const DimProgram& dims() const { return dims_; }
  int threads() const { return threads_; }
  /// Whether it has computed all the constants that its weights entitle it to.
  bool has_spent_its_budget() const { return folder_.is_spent(); }

  /// The axis of an input that a symbol of the scalar program stands for.
  struct Symbol {
    int input;
    int axis;
  };
  const std::vector<Symbol>& symbols() const { return symbols_; }

 private:
  Node* insert(Fact fact);
  Node* insert_constant(Tensor value);
  static void link(Node* user, int index);
  static void unlink(const Node* user, int index);

  int threads_;
  Folder folder_;
  DimProgram dims_;
  std::list<Node> nodes_;
  Node* cursor_ = nullptr;
  std::vector<Source> sources_;
  std::vector<Port> inputs_, outputs_;
  std::unordered_map<const Node*, std::vector<int>> output_numbers_;
  std::vector<Symbol> symbols_;
};

}  // namespace tilecast
