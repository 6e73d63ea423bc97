// A graph that is compiled to be called like an eager operator.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "dsl/definition.h"
#include "runtime/executable.h"

namespace tilecast::dsl {

/// Any number of threads may run it at once.
class Program {
 public:
  /// Rewrites `graph`, but for the `disabled` rules. With `jit`, its element work and its folds
  /// are compiled to machine code as each plan is made.
  Program(std::unique_ptr<Graph> graph, bool jit, std::vector<std::string> disabled = {});

  /// The inputs must fit the graph's. For the last three, they need no memory.
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  void prepare(std::span<const Tensor> inputs) const { plans(inputs); }
  /// Each kernel, with its loops, its work and its floor.
  std::string explain(std::span<const Tensor> inputs) const;
  /// The least time in which this machine could do the kernels' arithmetic and move their bytes.
  double floor_ms(std::span<const Tensor> inputs) const;

 private:
  Executable::Lease workspace(std::span<const Tensor> inputs) const;
  std::vector<std::shared_ptr<const Plan>> plans(std::span<const Tensor> inputs) const;

  std::shared_ptr<const Executable> executable_;
};

/// A definition, compiled.
class Operator {
 public:
  Operator(Definition definition, bool jit, int threads);

  /// The named sizes. Throws unless the inputs fit the placeholders.
  Sizes sizes_of(std::span<const Tensor> inputs) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  /// Contiguous inputs without memory, for these values of all the named sizes.
  std::vector<Tensor> stand_ins(const Sizes& sizes) const;
  const Program& program() const { return program_; }

 private:
  Definition definition_;
  Program program_;
};

}  // namespace tilecast::dsl
