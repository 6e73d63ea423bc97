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
  int rows = 10;
  std::string trace, baseline, reference;
  std::vector<std::string> expected;  ///< NAME=FILE.npy
  std::optional<double> tolerance;
  std::optional<double> timeout;  ///< In seconds.
};

struct Outcome {
  std::string text;
  int status;

  Outcome(std::string text, int status = 0) : text(std::move(text)), status(status) {}
};

/// The files that `flag` named, each as NAME=FILE.npy.
NamedTensors load_named(std::string_view flag, const std::vector<std::string>& texts);

/// The inputs that the arguments give. The others are seeded, with size 1 on each dynamic axis.
NamedTensors make_inputs(const Model& model, const Arguments& arguments);

/// From texts like "batch=1,4,8".
Buckets parse_buckets(const std::vector<std::string>& texts);

// Each returns what to print, so that a command that fails prints nothing but its error.
std::string run_command(const Arguments& arguments);
std::string compile_command(const Arguments& arguments);
std::string inspect_command(const Arguments& arguments);
std::string bench_command(const Arguments& arguments);
std::string profile_command(const Arguments& arguments);
Outcome compare_command(const Arguments& arguments);

}  // namespace tilecast::cli
