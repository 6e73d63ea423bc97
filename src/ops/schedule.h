// Kernels in order, and the buffers between them. An eager call has a schedule of one operator,
// and a plan one of a whole graph.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "base/limits.h"
#include "kernels/kernel.h"
#include "kernels/quantize.h"
#include "layout/strided_loop.h"
#include "ops/op.h"

namespace tilecast {

class Backend;
class DerivedWeights;

struct Buffer {
  enum class Kind : std::uint8_t { temporary, constant, input, output };

  Kind kind;
  int64_t bytes = 0;
  Tensor value;  ///< A constant, or an input whose value sets a shape.
};

struct Access {
  int buffer;
  int64_t offset;  ///< In bytes, of the operand's first element.
};

/// The bytes that a kernel cannot help moving: each element that it addresses, once.
struct Traffic {
  int64_t bytes = 0;
  int64_t constant_bytes = 0;  ///< The part that is read from constants.
  int64_t output_bytes = 0;
};

struct Step {
  Kernel kernel;
  std::vector<Access> operands;  ///< The output first.
  std::vector<int> reusable;     ///< Input buffers that may serve as the output's too.
  int origin = -1;               ///< Whatever the schedule's owner numbers its operators by.
  Layout layout;                 ///< Of the output.

  // For profiles.
  Traffic traffic;
  std::string_view operation;   ///< The outermost operator that launched it.
  std::vector<Dims> shapes;     ///< Of that operator's inputs, and then of its result.
  std::string_view copy_cause;  ///< Why it copies, if that is for layout alone.
  /// Sets `operation` and `shapes`.
  void attribute(std::string_view name, std::span<const Operand> inputs, const Operand& result);

  /// `buffers` has the address of each. Thread i has the scratch at `scratch + i * scratch_stride`.
  /// A device's kernel is queued on the current stream, and waited for only if it may fault.
  void run(std::span<std::byte* const> buffers, std::byte* scratch, int threads) const;
  /// The operands' addresses, as a task takes them.
  std::array<std::byte*, kMaxOperands> locate(std::span<std::byte* const> buffers) const;
  /// What must be done to the scratch memory before the first task.
  void reset_scratch(std::byte* scratch, int threads) const;
  /// Lets it touch its scratch and its temporaries in an arena that AddressSanitizer guards.
  void unpoison(std::span<const Buffer> buffers, std::span<std::byte* const> addresses,
                std::byte* scratch, int threads) const;
  int64_t scratch_stride() const;
  int64_t scratch_bytes(int threads) const {
    return scratch_stride() * std::min<int64_t>(threads, kernel.tasks);
  }
};

/// The inputs from this number on may be overwritten by a kernel's output, where they have its
/// very layout.
struct InPlace {
  int from = 1 << 30;
};

/// The algorithms that may be turned off by name.
struct Algorithms {
  bool concat_in_place = true;
  bool depth_first = true;
  bool fused_quantizing = true;
  bool layout = true;  ///< If not, every value of a graph is copied into row-major order.
  bool pairs = true;
  bool parallel_steps = true;
  bool prefetch = true;
  bool winograd = true;
  bool tensor_cores = false;  ///< Whether a GPU may round the factors of float32 products to TF32.
};

/// Memory that a result should go into, given the axis order that its operator would choose.
using Offer = std::function<std::optional<Operand>(const Dims& order)>;

/// One thing that a schedule was asked to do.
struct Request {
  Op op;  ///< Empty for a copy of the one input into `result`.
  std::vector<Operand> inputs;
  Operand result;
};

/// A step that quantises, which the product after it may take over.
struct Quantizing {
  Quantizer quantizer;
  std::array<Operand, 4> operands;  ///< The result, the rows, and those of the quantiser.
  int steps;                        ///< In the schedule, with this one.
  bool has_one_reader = false;
};

class Schedule {
 public:
  explicit Schedule(int threads, const Algorithms& algorithms = {},
                    DerivedWeights* derived = nullptr, Device device = Device::cpu)
      : threads_(threads), algorithms_(algorithms), derived_(derived), device_(device) {}

  Device device() const { return device_; }
  const Backend& backend() const;
  int threads() const { return threads_; }
  const Algorithms& algorithms() const { return algorithms_; }
  std::vector<Buffer>& buffers() { return buffers_; }
  std::vector<Step>& steps() { return steps_; }
  void set_origin(int origin) { origin_ = origin; }

  /// Records why the current operator takes a slower path than it might.
  void note(std::string_view reason) { notes_.emplace_back(origin_, reason); }
  const std::vector<std::pair<int, std::string_view>>& notes() const { return notes_; }
  /// Makes an offer to the next operator that is called.
  void offer(Offer offer) { offer_ = std::move(offer); }

  /// Lists the outermost calls and copies in `journal`, and refuses any other kernel.
  void keep_journal(std::vector<Request>* journal) { journal_ = journal; }
  bool keeps_journal() const { return journal_ != nullptr; }
  /// Lowers the bound on what `expect_table` allows.
  void limit_tables(int64_t bytes) { table_bytes_ = std::min(table_bytes_, bytes); }
  /// An operator calls this before it lists `each` positions or weights for so many `items`. It
  /// throws a memory error if they are too many.
  void expect_table(int64_t items, int64_t each = 1) const;

  Operand constant(const Tensor& value);
  /// Memory that is given at each run, with the dtype, shape and strides of `like`. If `fixed`, it
  /// will also have its values, so that operators may read them.
  Operand input(const Tensor& like, bool fixed);
  Operand temporary(DType dtype, const Layout& dense);

  /// The value of a constant or a fixed input, or of a view of one. Otherwise undefined.
  Tensor value(const Operand& operand) const;

  /// Whether `weights` are constant, and there is a place to keep other forms of them.
  bool can_derive(const Operand& weights) const {
    return derived_ != nullptr && buffers_[weights.buffer].kind == Buffer::Kind::constant;
  }
  /// `op` of such weights, as a constant. Of any others it is made in every run.
  Operand derive(const Op& op, const Operand& weights);
  /// `weights` as contiguous `dtype` on the device. Constant ones are converted once for all plans.
  Operand dense_weights(const Operand& weights, DType dtype);
  /// The last thing to do with a device's schedule: moves there the constants that kernels read.
  void upload_constants();

  /// Checks and prepares `op`. `wish` is the memory order in which its result is wanted, if any.
  Operand call(const Op& op, std::span<const Operand> inputs, const Dims& wish = {});
  Operand call(const Op& op, std::initializer_list<Operand> inputs, const Dims& wish = {}) {
    return call(op, std::span(inputs.begin(), inputs.size()), wish);
  }

  /// `operands` are the kernel's output and then its inputs.
  void launch(Kernel kernel, std::span<const Operand> operands, InPlace in_place = {});
  void launch(Kernel kernel, std::initializer_list<Operand> operands, InPlace in_place = {}) {
    launch(std::move(kernel), std::span(operands.begin(), operands.size()), in_place);
  }

  /// Drops a step whose work the next one takes over, and the buffer that it wrote.
  void withdraw_last_step();
  std::optional<Quantizing> quantizing;

  // What most operators are put together from. Each does nothing where nothing is needed.

  /// A copy that is made for layout alone gives its `cause`, a literal that profiles show.
  void copy(const Operand& to, const Operand& from, std::string_view cause = {});
  /// `x` without gaps in `order`.
  Operand to_order(const Operand& x, const Dims& order,
                   std::string_view cause = "the kernel needs its operand in another order");
  Operand contiguous(const Operand& x);
  /// `x` with a stride of 1 along `axis`.
  Operand contiguous_along(const Operand& x, int64_t axis);
  Operand reshape(const Operand& x, const Dims& shape);
  Operand cast(const Operand& x, DType dtype);
  /// `expr` of the inputs, broadcast against each other.
  Operand map(const Expr& expr, std::initializer_list<Operand> inputs, const Dims& wish = {});

 private:
  Operand add_buffer(Buffer buffer, DType dtype, const Layout& layout);
  Operand prepare(const Op& op, std::span<const Operand> inputs, const Dims& wish);
  Operand call_widened(const Op& op, std::span<const Operand> inputs, const Dims& wish);

  int threads_;
  Algorithms algorithms_;
  DerivedWeights* derived_;
  Device device_;
  Offer offer_;
  std::vector<Request>* journal_ = nullptr;
  std::vector<std::pair<int, std::string_view>> notes_;
  int origin_ = -1;
  int64_t table_bytes_ = kMaxTableBytes;
  std::size_t withdrawn_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
};

/// An operator's view of a schedule while it prepares.
class Call : public Inference {
 public:
  Call(Schedule& schedule, std::span<const Operand> operands, std::span<const Fact* const> facts,
       const Dims& wish, Offer offer)
      : Inference(facts, nullptr),
        schedule(schedule),
        operands(operands),
        wish_(wish),
        offer_(std::move(offer)) {}

  const Operand& operator[](int input) const { return operands[input]; }
  Dims result_shape() const;
  /// The order that the result is wanted in, or else `usual`.
  Dims wish_or(const Dims& usual) const { return wish_.size() == usual.size() ? wish_ : usual; }
  /// New memory for the result.
  Operand allocate(const Dims& order) const {
    return schedule.temporary(result().dtype, Layout::dense(result_shape(), order));
  }

  /// The same for a kernel that copes with gaps, which lets it write its part of a concatenation.
  /// The innermost axis of `order` has a stride of 1.
  Operand allocate_strided(const Dims& order) const;
  /// The memory on offer, in whatever order it has.
  std::optional<Operand> offered(const Dims& order) const;

  Schedule& schedule;
  const std::span<const Operand> operands;

 private:
  const Dims& wish_;
  Offer offer_;
};

}  // namespace tilecast
