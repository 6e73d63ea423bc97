// What a RunState holds, and how it enters and leaves a run.
#pragma once

#include <atomic>

#include "api/model_state.h"

namespace tilecast {

struct RunState::Contents {
  std::shared_ptr<const Model::State> model;
  std::map<std::string, std::string> carried;
  std::vector<Tensor> values;  ///< In the order of `carried`. Empty before the first run.
  std::atomic<bool> busy = false;

  /// What the rest is for. A run that overrides an initializer has another.
  const Executable* executable = nullptr;
  std::vector<Carry> carries;
  std::vector<RollingPlan> plans;

  /// Keeps others from the state for as long as it lives, or throws if they have it.
  class Claim {
   public:
    explicit Claim(Contents* contents);
    ~Claim() { contents_->busy = false; }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

   private:
    Contents* contents_;
  };

  /// Fills the slots of the carried inputs.
  void enter(const Executable& chosen, const NamedTensors& inputs, Workspace& workspace);
  /// Empties those of the carried outputs.
  void leave(Workspace& workspace);
};

}  // namespace tilecast
