// A model that is loaded and warm, for the commands that time it.
#pragma once

#include <tilecast/profile.h>

#include "commands.h"

namespace tilecast::cli {

class WarmModel {
 public:
  explicit WarmModel(const Arguments& arguments);

  const Model& model() const { return model_; }
  const NamedTensors& inputs() const { return inputs_; }
  double load_ms() const { return load_ms_; }
  double first_run_ms() const { return first_run_ms_; }
  /// As in "ids [1, 128], mask [1, 128]".
  std::string describe_inputs() const;

  /// The times of as many runs as the arguments ask for, or else of about `budget_ms`' worth.
  std::vector<double> time(std::string_view label, double budget_ms) const;
  /// As many runs, or else a second's worth, under a profile that keeps shapes.
  Profile profile() const;

 private:
  double time_one() const;

  Model model_{nullptr};
  NamedTensors inputs_;
  int runs_;
  double load_ms_, first_run_ms_;
};

}  // namespace tilecast::cli
