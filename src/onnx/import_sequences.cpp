// Importers of the operators on sequences and optional values.
#include "onnx/node_importer.h"

namespace tilecast::onnx {
namespace {

/// An importer whose result need not be a tensor.
Importer giving(Value (*import)(NodeImporter&)) {
  return {[import](NodeImporter& n) -> Node* {
    n.set_output(0, import(n));
    return nullptr;
  }};
}

Value construct(NodeImporter& n) {
  Sequence sequence(n.graph(), n.input(0)->dtype());
  for (Node* tensor : n.inputs()) sequence.append(n.term(tensor));
  return sequence;
}

Value insert(NodeImporter& n) {
  Sequence sequence = n.value(0).as_sequence().compacted();
  if (n.optional_input(2) != nullptr) {
    sequence.insert(n.term(2), n.term(1));
  } else {
    sequence.append(n.term(1));
  }
  return sequence;
}

Value erase(NodeImporter& n) {
  Sequence sequence = n.value(0).as_sequence().compacted();
  sequence.erase(n.number(1, DType::int64, -1));
  return sequence;
}

Value split_to_sequence(NodeImporter& n) {
  const Term x = n.term(0);
  const int64_t axis = n.integer("axis", 0);
  const bool keeps_axis = n.flag("keepdims", true) || n.optional_input(1) != nullptr;
  Term sizes = n.optional_input(1) != nullptr ? n.term(1).cast(DType::int64) : x.size(axis).like(1);
  check(sizes.rank() <= 1, "the sizes must be a scalar or a list, but have {} axes", sizes.rank());
  if (sizes.rank() == 0) {
    const Term starts = ((x.size(axis) + sizes - 1) / sizes).iota() * sizes;
    sizes = min(sizes, x.size(axis) - starts);
  }
  return Sequence::split(x, axis, sizes, keeps_axis);
}

Value optional(NodeImporter& n) {
  n.ignore("type");
  return n.value(0);
}

Value optional_element(NodeImporter& n) {
  check(n.value(0).exists(), "the optional value is empty");
  return n.value(0);
}

}  // namespace

void add_sequence_importers(ImporterTable& table) {
  using N = NodeImporter;
  table.insert({
      {"ConcatFromSequence", {[](N& n) {
         return n.value(0).as_sequence().joined(n.integer("axis"), n.flag("new_axis"));
       }}},
      {"Identity", giving([](N& n) { return n.value(0); })},
      {"Optional", giving(optional)},
      {"OptionalGetElement", giving(optional_element)},
      {"OptionalHasElement",
       {[](N& n) { return n.scalar(n.value(0).exists() ? 1 : 0, DType::boolean); }}},
      {"SequenceAt", {[](N& n) { return n.value(0).as_sequence().at(n.term(1)); }}},
      {"SequenceConstruct", giving(construct)},
      {"SequenceEmpty",
       giving([](N& n) { return Value(Sequence(n.graph(), n.dtype("dtype", DType::float32))); })},
      {"SequenceErase", giving(erase)},
      {"SequenceInsert", giving(insert)},
      {"SequenceLength", {[](N& n) { return n.value(0).as_sequence().length(); }}},
      {"SplitToSequence", giving(split_to_sequence)},
  });
}

}  // namespace tilecast::onnx
