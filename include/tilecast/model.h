// Loading and running models.
#pragma once

#include <tilecast/tensor.h>
#include <tilecast/value_info.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tilecast {

/// Tensors by name, in order.
class NamedTensors : public std::vector<std::pair<std::string, Tensor>> {
 public:
  using vector::vector;
  NamedTensors(std::initializer_list<value_type> entries) : vector(entries) {}

  /// Throws if there is none of that name.
  const Tensor& at(std::string_view name) const;
  /// Null if there is none of that name.
  const Tensor* find(std::string_view name) const;
};

enum class Precision : std::uint8_t {
  exact,  ///< float32 throughout.
  fast,   ///< Products with weights in block-scaled int16; on a GPU, all products in TF32.
};

std::string to_string(Precision precision);
/// Throws unless `name` is "exact" or "fast".
Precision precision_named(std::string_view name);

/// Sizes to plan for at load, by the name of a dynamic axis or as "input:axis".
using Buckets = std::map<std::string, std::vector<std::int64_t>>;

struct LoadOptions {
  int threads = 0;  ///< 0 for get_num_threads().
  /// Unless set: exact for an ONNX file, and for a .tcm file what it was compiled with.
  std::optional<Precision> precision = {};
  std::string device = "cpu";             ///< Or "cuda".
  Buckets buckets = {};                   ///< They take the place of those that a .tcm file holds.
  std::vector<std::string> outputs = {};  ///< Any named values, in place of the model's outputs.
  bool optimize = true;                   ///< False runs the graph as it is written.
  std::vector<std::string> disable = {};  ///< Rewrites and algorithms to turn off, by name.
  std::vector<std::string> keep_exact = {};  ///< Wildcard patterns of nodes that stay in float32.
  /// Leaves a .tcm file's weights in a mapping that processes share. The file may then be replaced
  /// by renaming, but must not be written to.
  bool mmap = false;
  std::vector<std::filesystem::path> plugins = {};  ///< Libraries of operators; see plugin.h.
  /// The most bytes that the model's arenas may take together. A run waits for its share.
  std::optional<std::int64_t> memory_limit = {};
};

/// What a model's file says about it.
struct ModelMetadata {
  std::string producer_name, graph_name, domain, description, graph_description;
  std::int64_t version = 0;
  std::map<std::string, std::string> properties;
};

/// What a model will do for inputs of certain shapes.
struct PlanReport {
  struct Step {
    std::string kernel;
    std::string algorithm;
    std::vector<std::string> nodes;  ///< The model's own nodes that it does the work of.
    Layout layout;                   ///< Of its result.
    std::int64_t arena_offset;       ///< In bytes; -1 for a result that goes to the caller.
    std::int64_t bytes;
    std::int64_t flops;
    std::int64_t tasks;
  };

  std::vector<Step> steps;
  std::int64_t arena_bytes = 0;
  std::int64_t live_bytes = 0;     ///< The most that is alive at once.
  std::vector<std::string> notes;  ///< Each declined rewrite and each slow path, with the reason.
};

/// Values that a model's runs pass on to each other, such as a key-value cache. `Model::state`
/// makes one. It serves one run at a time, and a run that fails leaves it as it was.
class RunState {
 public:
  struct Contents;
  explicit RunState(std::unique_ptr<Contents> contents);
  RunState(RunState&&) noexcept;
  RunState& operator=(RunState&&) noexcept;
  ~RunState();

  /// Copies of what the next run will get, by input name. There are none before the first run.
  NamedTensors values() const;
  /// Starts anew.
  void reset();

 private:
  friend class Model;
  std::unique_ptr<Contents> contents_;
};

struct RunOptions {
  /// Gives the carried inputs unless they are given, and keeps the carried outputs.
  RunState* state = nullptr;
  /// Tensors that some or all of the outputs are written into, of their very shapes and dtypes.
  /// After an error their elements are unspecified.
  NamedTensors out = {};
  /// From the call on, waiting included. Past it the run throws an error of kind `timeout`.
  std::optional<std::chrono::duration<double>> timeout = {};
  std::stop_token stop = {};  ///< On its request the run throws an error of kind `cancelled`.
};

/// A run in the background. Destroying it cancels the run, so that borrowed inputs may go too.
class RunFuture {
 public:
  struct Contents;
  explicit RunFuture(std::shared_ptr<Contents> contents);
  RunFuture(RunFuture&&) noexcept;
  RunFuture& operator=(RunFuture&&) noexcept;
  ~RunFuture();

  bool running() const;
  bool done() const;
  /// Says whether it is done.
  bool wait_for(std::chrono::duration<double> time) const;
  /// Waits for the outputs, or throws the run's error.
  NamedTensors get() const;
  /// Stops the run, started or not, and waits until it has let go of its tensors and its state.
  /// False if it had come to another end first.
  bool cancel();

 private:
  std::shared_ptr<Contents> contents_;
};

/// A compiled model. Copies share it, and any number of threads may run it at once.
class Model {
 public:
  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  int threads() const;
  const ModelMetadata& metadata() const;
  /// For the library's own tools.
  const State& state() const { return *state_; }

  /// Inputs may have any strides, and are never written. The outputs are contiguous, belong to the
  /// caller, and come in the graph's order. They are on the CPU unless an input is on the GPU.
  NamedTensors run(const NamedTensors& inputs) const;
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options) const;

  /// Queues a run, and returns at once. Its tensors, which lie on the CPU, and its state are in use
  /// until it is done. Then `on_done` gets its future, on the thread that ended it.
  [[nodiscard]] RunFuture run_async(NamedTensors inputs, RunOptions options = {},
                                    std::function<void(RunFuture)> on_done = {}) const;

  /// A state in which each output that `carried` names is the next run's input of its key's name.
  RunState state(const std::map<std::string, std::string>& carried) const;
  /// Takes the carried inputs from `state` unless they are given, and leaves the carried outputs
  /// there instead of returning them. A cache starts empty and grows in place.
  NamedTensors run(const NamedTensors& inputs, RunState& state) const;

  /// Runs requests of any shapes together, with no padding, so that they share each pass over the
  /// weights. Each gets the very answer that `run` gives it. The options hold for all together, and
  /// can have no `state` or `out`.
  std::vector<NamedTensors> run_many(std::span<const NamedTensors> requests,
                                     const RunOptions& options = {}) const;

  /// Plans for `inputs` without running, unless a shape depends on data.
  PlanReport plan(const NamedTensors& inputs) const;

  /// Writes a .tcm file, which replaces any old one in one step.
  void save(const std::filesystem::path& path) const;
  /// The contents of that file, which `load` takes too.
  std::vector<std::byte> to_bytes() const;

 private:
  std::shared_ptr<const State> state_;
};

/// Compiles an ONNX model, or reads a .tcm file. The model no longer depends on its files then,
/// unless it was mapped.
Model load(const std::filesystem::path& path, const LoadOptions& options = {});

/// The same from a file's contents, which are not needed afterwards.
Model load(std::span<const std::byte> contents, const LoadOptions& options = {});

/// What a model file holds, whether or not tilecast can run it.
struct ModelSummary {
  struct Value {
    std::string name;
    std::string type;
    std::optional<std::vector<Axis>> shape;
  };

  std::string format;  ///< With its versions, and the program that wrote it.
  std::vector<Value> inputs, outputs;
  std::map<std::string, std::int64_t> operators;  ///< How many nodes there are of each.
  std::vector<std::string> unsupported;
};

ModelSummary inspect(const std::filesystem::path& path);

}  // namespace tilecast
