// What tilecast.dsl, tilecast.fuse and tilecast.register_op are made of.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <tilecast/threads.h>

#include "base/threads.h"
#include "bindings.h"
#include "dsl/program.h"
#include "dsl/tracer.h"
#include "onnx/custom.h"
#include "onnx/scope.h"

namespace tilecast::python {
namespace {

/// A term as Python holds it.
struct Held {
  dsl::Term term;
};
using Helds = std::vector<Held>;
using Directive = std::tuple<int, Helds, int64_t>;
using Schedules = std::vector<std::tuple<Held, std::vector<Directive>>>;
using NamedSizes = std::map<std::string, int64_t>;

dsl::Terms terms_of(const Helds& held) {
  dsl::Terms terms;
  for (const Held& one : held) terms.push_back(one.term);
  return terms;
}

Helds hold(const dsl::Terms& terms) {
  Helds held;
  for (const dsl::Term& term : terms) held.push_back({term});
  return held;
}

Held call(const std::string& function, const nb::args& operands) {
  std::vector<dsl::Argument> arguments;
  for (const nb::handle operand : operands) {
    const std::optional<Scalar> number = to_scalar(operand);
    arguments.push_back(number ? dsl::Argument(*number) : nb::cast<const Held&>(operand).term);
  }
  return {dsl::make_call(function, arguments)};
}

dsl::Definition definition_of(const Helds& inputs, const Helds& outputs,
                              const Schedules& schedules) {
  dsl::Definition definition{terms_of(inputs), terms_of(outputs), {}};
  for (const auto& [stage, directives] : schedules) {
    dsl::StageSchedule& schedule = definition.schedules.emplace_back(stage.term);
    for (const auto& [kind, loops, factor] : directives) {
      schedule.directives.push_back(
          {static_cast<dsl::Directive::Kind>(kind), terms_of(loops), factor});
    }
  }
  return definition;
}

std::vector<Tensor> tensors_of(nb::handle arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(to_tensor(array));
  return tensors;
}

nb::list wrap_all(std::vector<Tensor> tensors) {
  nb::list list;
  for (Tensor& tensor : tensors) list.append(wrap(std::move(tensor)));
  return list;
}

/// `given` is the inputs, or a dict of the named sizes.
std::vector<Tensor> inputs_for(const dsl::Operator& op, nb::handle given) {
  if (nb::isinstance<nb::dict>(given)) {
    const auto sizes = nb::cast<NamedSizes>(given);
    return op.stand_ins({sizes.begin(), sizes.end()});
  }
  std::vector<Tensor> inputs = tensors_of(given);
  op.sizes_of(inputs);
  return inputs;
}

/// A traced function. Its caller sees to it that the arguments are like those of the trace.
struct Fused {
  dsl::Program program;
  std::vector<Tensor> captured;

  std::vector<Tensor> inputs(nb::handle arguments) const {
    std::vector<Tensor> all = tensors_of(arguments);
    all.append_range(captured);
    return all;
  }
};

Fused trace(const nb::callable& function, nb::handle arguments, bool jit) {
  dsl::Tracer tracer;
  std::vector<Tensor> stand_ins = tensors_of(arguments);
  for (Tensor& x : stand_ins) x = tracer.argument(x);
  const dsl::Recording recording = tracer.finish(tensors_of(function(wrap_all(stand_ins))));
  dsl::Replay replay = dsl::replay(recording, get_num_threads());
  // Operators that only eager calls use need not list all their attributes.
  return {{std::move(replay.graph), jit, {"duplicates"}}, std::move(replay.captured)};
}

nb::object attribute_of(onnx::NodeImporter& importer, const onnx::AttributeProto& attribute) {
  using Type = onnx::AttributeProto::Type;
  const std::string_view name = attribute.name;
  switch (static_cast<Type>(attribute.type)) {
    case Type::real: return nb::cast(importer.real(name, 0));
    case Type::integer: return nb::cast(importer.integer(name));
    case Type::text: return nb::cast(importer.text(name));
    case Type::tensor: return to_numpy(importer.tensor(name));
    case Type::reals: return nb::cast(importer.reals(name));
    case Type::integers: return nb::cast(importer.integers(name));
    case Type::texts: return nb::cast(importer.texts(name));
    default: fail(ErrorKind::unsupported, "the type of attribute \"{}\" is not supported", name);
  }
}

/// Dynamic sizes have equal names where they are proved to be equal.
Held placeholder_for(const Node& node, std::string_view name) {
  dsl::Terms shape;
  for (const Dim size : node.shape()) {
    shape.push_back(size.known() ? dsl::make_constant(size.value(), DType::int64)
                                 : dsl::make_size(fmt::format("size{}", size.value())));
  }
  return {dsl::make_input(std::string(name), node.dtype(), shape)};
}

/// Asks Python for the formulas of a node whose operator was registered.
Node* import_registered(onnx::NodeImporter& importer, const onnx::NodeProto& node) {
  const nb::gil_scoped_acquire acquire;
  std::vector<Node*> inputs;
  nb::list placeholders;
  for (int i = 0; i < count(node.inputs); ++i) {
    Node* input = importer.optional_input(i);
    if (input != nullptr) inputs.push_back(input);
    placeholders.append(input != nullptr ? nb::cast(placeholder_for(*input, node.inputs[i]))
                                         : nb::none());
  }
  nb::dict attributes;
  for (const onnx::AttributeProto& attribute : node.attributes) {
    attributes[nb::cast(attribute.name)] = attribute_of(importer, attribute);
  }
  const nb::object definition =
      nb::module_::import_("tilecast._registry")
          .attr("define_node")(onnx::qualified_type(node), node.name, placeholders, attributes);
  const std::vector<Node*> outputs = dsl::lower(nb::cast<const dsl::Definition&>(definition),
                                                importer.graph(), inputs, dsl::Setting::model);
  for (int i = 1; i < std::min(count(outputs), importer.outputs()); ++i) {
    importer.set_output(i, outputs[i]);
  }
  return outputs.at(0);
}

void bind_terms(nb::module_& module) {
  using namespace dsl;
  nb::class_<Held>(module, "_Term")
      .def_static("constant",
                  [](Scalar value, DType dtype) { return Held{make_constant(value, dtype)}; })
      .def_static("size", [](const std::string& name) { return Held{make_size(name)}; })
      .def_static("axis", [](const std::string& name, const Held& extent,
                             bool reduces) { return Held{make_axis(name, extent.term, reduces)}; })
      .def_static("input",
                  [](const std::string& name, DType dtype, const Helds& shape) {
                    return Held{make_input(name, dtype, terms_of(shape))};
                  })
      .def_static("table", [](const std::string& name,
                              const Tensor& values) { return Held{make_table(name, values)}; })
      .def_static("stage",
                  [](const std::string& name, const Helds& axes, const Held& body) {
                    return Held{make_stage(name, terms_of(axes), body.term)};
                  })
      .def_static("call", call)
      .def("read",
           [](const Held& x, const Helds& at) { return Held{make_read(x.term, terms_of(at))}; })
      .def("cast", [](const Held& x, DType dtype) { return Held{make_cast(x.term, dtype)}; })
      .def("reduce",
           [](const Held& x, int reduction, const Helds& axes) {
             return Held{make_reduce(static_cast<Reduction>(reduction), x.term, terms_of(axes))};
           })
      .def_prop_ro("name", [](const Held& x) { return x.term->name; })
      .def_prop_ro("dtype", [](const Held& x) { return x.term->dtype; })
      .def_prop_ro("shape", [](const Held& x) { return hold(x.term->shape); })
      .def_prop_ro("axes", [](const Held& x) { return hold(x.term->axes); })
      .def_prop_ro("reduce_axes", [](const Held& x) { return hold(reduce_axes(x.term)); })
      .def_prop_ro("extent", [](const Held& x) { return Held{x.term->args.at(0)}; })
      .def_prop_ro("is_dim", [](const Held& x) { return x.term->kind == Kind::size; })
      .def_prop_ro("number",
                   [](const Held& x) {
                     return x.term->kind == Kind::constant ? from_scalar(x.term->value)
                                                           : nb::none();
                   })
      .def("__str__", [](const Held& x) { return dsl::to_string(x.term); });
}

}  // namespace

void bind_dsl(nb::module_& module) {
  using dsl::Operator;
  bind_terms(module);
  nb::class_<dsl::Definition>(module, "_Definition")
      .def("__init__", [](dsl::Definition* self, const Helds& inputs, const Helds& outputs,
                          const Schedules& schedules) {
        new (self) dsl::Definition(definition_of(inputs, outputs, schedules));
      });

  nb::class_<Operator>(module, "_Operator")
      .def("__init__",
           [](Operator* self, const dsl::Definition& definition, bool jit, int threads) {
             check_thread_count(threads);
             new (self) Operator(definition, jit, threads);
           })
      .def("run", [](const Operator& op,
                     nb::handle inputs) { return wrap_all(op.run(tensors_of(inputs))); })
      .def("prepare", [](const Operator& op,
                         nb::handle given) { op.program().prepare(inputs_for(op, given)); })
      .def("explain", [](const Operator& op,
                         nb::handle given) { return op.program().explain(inputs_for(op, given)); })
      .def("floor_ms",
           [](const Operator& op, nb::handle given) {
             return op.program().floor_ms(inputs_for(op, given));
           })
      .def("shapes", [](const Operator& op, nb::handle given) {
        nb::list shapes;
        for (const Tensor& input : inputs_for(op, given)) shapes.append(from_dims(input.shape()));
        return shapes;
      });

  nb::class_<Fused>(module, "_Fused")
      .def("run", [](const Fused& f,
                     nb::handle given) { return wrap_all(f.program.run(f.inputs(given))); })
      .def("explain",
           [](const Fused& f, nb::handle given) { return f.program.explain(f.inputs(given)); })
      .def("floor_ms",
           [](const Fused& f, nb::handle given) { return f.program.floor_ms(f.inputs(given)); });
  module.def("_register", [](const std::string& type, bool registers) {
    onnx::register_importer(type, registers ? import_registered : nullptr);
  });
  module.def("_trace", trace);
  module.def("_is_tracing", [] { return dsl::Tracer::current() != nullptr; });
}

}  // namespace tilecast::python
