// The commands, and the arguments that they share.
#pragma once

#include <tilecast/model.h>

#include <filesystem>
#include <string>
#include <vector>

namespace tilecast::cli {

struct Arguments {
  std::string model;
  LoadOptions options;
  std::vector<std::string> inputs;  ///< NAME=FILE.npy
  std::vector<std::string> shapes;  ///< NAME=1x3x224x224
  std::string output;
  bool json = false;
  bool plan = false;
  int runs = 0;
};

/// The inputs that the arguments give. The others are seeded, with size 1 on each dynamic axis.
NamedTensors make_inputs(const Model& model, const Arguments& arguments);

/// From texts like "batch=1,4,8".
Buckets parse_buckets(const std::vector<std::string>& texts);

// Each returns what to print, so that a command that fails prints nothing but its error.
std::string run_command(const Arguments& arguments);
std::string compile_command(const Arguments& arguments);
std::string inspect_command(const Arguments& arguments);
std::string bench_command(const Arguments& arguments);

}  // namespace tilecast::cli
