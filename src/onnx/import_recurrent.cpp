// Importers of RNN, GRU and LSTM.
#include <algorithm>
#include <cctype>
#include <deque>
#include <functional>

#include "expr/formulas.h"
#include "graph/loop.h"
#include "onnx/conditions.h"
#include "onnx/node_importer.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/recurrence.h"

namespace tilecast::onnx {
namespace {

using Activation = std::function<Expr(const Expr&)>;

/// Hands out the layer's activations in turn. Each takes the next alpha and beta if it has one.
class Activations {
 public:
  Activations(NodeImporter& n, std::vector<std::string_view> usual)
      : names_(n.has("activations") ? n.texts("activations") : std::move(usual)),
        repeats_(!n.has("activations")),
        clip_(n.real("clip", 0)) {
    for (auto [name, list] :
         {std::pair{"activation_alpha", &alphas_}, {"activation_beta", &betas_}}) {
      if (n.has(name)) std::ranges::copy(n.reals(name), std::back_inserter(*list));
    }
  }

  /// The layer's bound applies to what goes into a gate.
  Activation next(bool gate = true) {
    check(repeats_ || used_ < count(names_), "{} activations are too few", names_.size());
    std::string name(names_[used_++ % names_.size()]);
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    return [plain = named(name), clip = gate ? clip_ : 0](const Expr& x) {
      return plain(clip > 0 ? min(max(x, x.like(-clip)), x.like(clip)) : x);
    };
  }

 private:
  static double take(std::deque<double>& list, double usual) {
    if (list.empty()) return usual;
    const double first = list.front();
    list.pop_front();
    return first;
  }

  Activation named(std::string_view name) {
    using X = const Expr&;
    if (name == "sigmoid") return [](X x) { return Expr::apply(Fn::sigmoid, {x}); };
    if (name == "tanh") return [](X x) { return Expr::apply(Fn::tanh, {x}); };
    if (name == "relu") return relu;
    if (name == "softsign") return softsign;
    if (name == "softplus") return softplus;
    if (name == "elu") return [a = take(alphas_, 1)](X x) { return elu(x, a); };
    if (name == "thresholdedrelu") return [a = take(alphas_, 1)](X x) { return threshold(x, a); };
    if (name == "leakyrelu") {
      return [a = take(alphas_, 0.01)](X x) { return leaky_relu(x, x.like(a)); };
    }
    const bool hard = name == "hardsigmoid";
    const double a = take(alphas_, hard ? 0.2 : 1);
    const double b = take(betas_, hard ? 0.5 : name == "affine" ? 0 : 1);
    if (hard) return [=](X x) { return hard_sigmoid(x, a, b); };
    if (name == "affine") return [=](X x) { return x * a + b; };
    check_supported(name == "scaledtanh", "activation \"{}\" is not supported", name);
    return [=](X x) { return Expr::apply(Fn::tanh, {x * b}) * a; };
  }

  std::vector<std::string_view> names_;
  bool repeats_;
  double clip_;
  std::deque<double> alphas_, betas_;
  int used_ = 0;
};

/// One direction of a layer, while its cell is being described.
class Direction {
 public:
  /// `x` is [steps, batch, inputs], in the order in which the steps are taken.
  Direction(NodeImporter& n, const Term& x, int64_t index, int64_t gates)
      : n_(n), x_(x), index_(index), gates_(gates), units_(n.term(2).size(-1)) {}

  Expr hidden() const { return Expr::input(0, x_.dtype()); }
  Expr cell() const { return Expr::input(1, x_.dtype()); }
  Expr product(int gate) const { return Expr::input(2 + gate, x_.dtype()); }

  /// This direction's part of an input, as rows of units.
  Term rows(int input, int64_t count) const { return own(input).reshape({count, units_}); }

  Expr extra(const Term& value) {
    extras_.push_back(value);
    return Expr::input(static_cast<int>(1 + gates_ + count(extras_)), value.dtype());
  }

  /// What each gate gets from the layer's input, for all steps in one product. The last `apart`
  /// gates are left without the bias of their recurrent part.
  std::vector<Expr> from_input(int64_t apart = 0) {
    Term y = x_.with(MatMul{}, {own(1).transpose({1, 0})});
    if (n_.optional_input(3) != nullptr) {
      const Term bias = rows(3, 2 * gates_);
      const Term recurrent = bias.slice(0, gates_, 2 * gates_ - apart).pad(0, 0, apart);
      y = y + (bias.slice(0, 0, gates_) + recurrent).reshape({gates_ * units_});
    }
    y = y.reshape({y.shape(0, 2), gates_, units_});
    std::vector<Expr> parts;
    parts.reserve(gates_);
    for (int64_t gate = 0; gate < gates_; ++gate) {
      parts.push_back(extra(y.slice(2, gate, gate + 1).squeeze({2})));
    }
    return parts;
  }

  Term run(const Cell& how, const Term& states) const {
    const Term weights = own(2).reshape({gates_, units_, units_}).transpose({0, 2, 1});
    if (x_.dtype() != DType::float32) return run_as_loop(how, states, weights);
    std::vector<Node*> inputs{weights};
    inputs.append_range(extras_);
    return states.with(Recur{how}, inputs);
  }

 private:
  /// What Recur does, for any dtype.
  Term run_as_loop(const Cell& how, const Term& first, const Term& weights) const {
    const LoopValues all = add_loop(n_.graph(), x_.size(0), nullptr, {first}, [&](Iteration& step) {
      const Term hidden = step.carried[0].at(0, 0);
      std::vector<Node*> others{step.carried[0].at(0, 1)};
      for (int64_t gate = 0; gate < gates_; ++gate) {
        others.push_back(hidden.with(MatMul{}, {weights.at(0, gate)}));
      }
      for (const Term& x : extras_) others.push_back(x.rank() == 3 ? x.gather(0, step.index) : x);
      const Term cell = hidden.with(Elementwise{how.cell}, others);
      others[0] = cell;
      for (int64_t gate = gates_ - how.late_gates; gate < gates_; ++gate) {
        others[1 + gate] = cell.with(MatMul{}, {weights.at(0, gate)});
      }
      const Term next =
          stack({hidden.with(Elementwise{how.hidden}, others), cell}, 0).reshape({first.shape()});
      return LoopValues{{next}, {next.unsqueeze({0})}};
    });
    return concat({first.unsqueeze({0}), all.pieces[0].reshape({x_.size(0), first.shape()})}, 0);
  }

  Term own(int input) const { return n_.term(input).widened().at(0, index_); }

  NodeImporter& n_;
  Term x_;
  int64_t index_, gates_;
  Term units_;
  std::vector<Term> extras_;
};

Cell plain_cell(NodeImporter& /*n*/, Direction& d, Activations& activations) {
  return {d.cell(), activations.next()(d.from_input()[0] + d.product(0))};
}

/// The gates are update, reset and candidate. The cell state serves as the reset hidden state.
Cell gru_cell(NodeImporter& n, Direction& d, Activations& activations) {
  const bool resets_product = n.flag("linear_before_reset");
  const Activation f = activations.next();
  const Activation g = activations.next();
  const std::vector<Expr> x = d.from_input(resets_product ? 1 : 0);
  const Expr update = f(x[0] + d.product(0));
  const Expr reset = f(x[1] + d.product(1));
  Expr recurrent = d.product(2);
  if (resets_product) {
    if (n.optional_input(3) != nullptr) recurrent = recurrent + d.extra(d.rows(3, 6).at(0, 5));
    recurrent = recurrent * reset;
  }
  const Expr hidden = (update.like(1) - update) * g(recurrent + x[2]) + update * d.hidden();
  if (resets_product) return {d.cell(), hidden};
  return {reset * d.hidden(), hidden, 1};
}

/// The gates are input, output, forget and candidate.
Cell lstm_cell(NodeImporter& n, Direction& d, Activations& activations) {
  const Activation f = activations.next();
  const Activation g = activations.next();
  const Activation h = activations.next(false);
  const std::vector<Expr> x = d.from_input();
  const auto gate = [&](int index) {
    const Expr sum = x[index] + d.product(index);
    if (n.optional_input(7) == nullptr) return f(sum);
    return f(d.extra(d.rows(7, 3).at(0, index)) * d.cell() + sum);
  };
  const Expr input = gate(0);
  const Expr forget = n.flag("input_forget") ? input.like(1) - input : gate(2);
  return {forget * d.cell() + input * g(x[3] + d.product(3)), gate(1) * h(d.cell())};
}

struct Layer {
  int64_t gates;
  int states;
  std::vector<std::string_view> activations;
  Cell (*describe)(NodeImporter&, Direction&, Activations&);
};

/// [2, batch, units], with zeros for what is not given.
Term first_states(NodeImporter& n, const Layer& layer, const Term& x, int64_t direction) {
  const Sizes shape{x.size(1), n.term(2).size(-1)};
  const auto state = [&](int which) {
    if (which >= layer.states || n.optional_input(5 + which) == nullptr) {
      return x.like(0).expand(shape);
    }
    return n.term(5 + which).widened().at(n.flag("layout") ? 1 : 0, direction).reshape(shape);
  };
  return stack({state(0), state(1)}, 0);
}

/// The hidden state after each step, and then the last states.
std::vector<Term> run_direction(NodeImporter& n, const Layer& layer, const Term& x, int64_t index,
                                bool backwards, Activations& activations) {
  const auto in_order = [&](const Term& steps) { return backwards ? steps.flip(0) : steps; };
  Direction direction(n, in_order(x), index, layer.gates);
  Cell cell = layer.describe(n, direction, activations);
  std::optional<Term> active;
  if (n.optional_input(4) != nullptr) {
    const Term lengths = lengths_within(n.term(4), x.size(0)).reshape({x.size(1)});
    active = (x.size(0).iota().unsqueeze({1}) < lengths).unsqueeze({2});
    const Expr goes_on = direction.extra(in_order(*active));
    cell.cell = select(goes_on, cell.cell, direction.cell());
    cell.hidden = select(goes_on, cell.hidden, direction.hidden());
  }
  const Term states = direction.run(cell, first_states(n, layer, x, index));
  const Term y = in_order(states.slice(0, 1, x.size(0) + 1).at(1, 0));
  const Term last = states.at(0, -1);
  return {active ? select(*active, y, 0) : y, last.at(0, 0), last.at(0, 1)};
}

Node* recurrent(NodeImporter& n, const Layer& layer) {
  const bool batch_first = n.flag("layout");
  const int order = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = order == 2 ? 2 : 1;
  Term x = n.term(0);
  if (x->rank() < 0) x = x.reshape({x.shape().reshape({3})});
  x = x.widened().move_axis(batch_first ? 1 : 0, 0);
  check(x.rank() == 3 && n.term(2).rank() == 3, "the input and the weights must have 3 axes");
  const Dim units = n.has("hidden_size") ? n.integer("hidden_size") : n.input(2)->shape()[2];
  const Shape expected{directions, units * layer.gates, units};
  check(may_be_equal(n.input(2)->shape(), expected),
        "the recurrent weights have shape {}, but must have shape {}", n.input(2)->shape(),
        expected);

  Activations activations(n, layer.activations);
  std::vector<std::vector<Term>> outputs(3);
  for (int index = 0; index < directions; ++index) {
    const std::vector<Term> own =
        run_direction(n, layer, x, index, order == 1 || index == 1, activations);
    for (int i = 0; i < count(own); ++i) outputs[i].push_back(own[i]);
  }
  const DType dtype = n.input(0)->dtype();
  for (int i = 1; i <= layer.states && i < n.outputs(); ++i) {
    n.set_output(i, stack(outputs[i], batch_first ? 1 : 0).cast(dtype));
  }
  return stack(outputs[0], 1).move_axis(2, batch_first ? 0 : 2).cast(dtype);
}

Importer importer_of(Layer layer) {
  return {[layer = std::move(layer)](NodeImporter& n) { return recurrent(n, layer); }, 7};
}

}  // namespace

void add_recurrent_importers(ImporterTable& table) {
  table.insert({
      {"GRU", importer_of({3, 1, {"sigmoid", "tanh"}, gru_cell})},
      {"LSTM", importer_of({4, 2, {"sigmoid", "tanh", "tanh"}, lstm_cell})},
      {"RNN", importer_of({1, 1, {"tanh"}, plain_cell})},
  });
}

}  // namespace tilecast::onnx
