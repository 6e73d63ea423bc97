// An operator from a plugin. A file holds its name and attributes, and none of its code.
#pragma once

#include "ops/op.h"

namespace tilecast {

namespace plugin {
class Operator;
}

struct PluginOp {
  static constexpr std::string_view kName = "Plugin";
  std::string type;              ///< As "domain.name".
  std::string file;              ///< Of the plugin, for the message when it is missing.
  std::string settings;          ///< The attributes of `instance`, encoded.
  DType dtype = DType::float32;  ///< Of its result, so that a model can be read without it.
  std::shared_ptr<const plugin::Operator> instance;  ///< Null if no plugin has it.

  /// Takes `op`, whose attributes are set.
  static PluginOp of(std::string type, std::string file, std::shared_ptr<plugin::Operator> op);

  /// Also finds the instance among the plugins in scope, if there is none yet.
  void attributes(Attributes& visit);
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  Dims wish(int input, int rank, const Dims& order) const;
};

}  // namespace tilecast
