// The offline model: compiled graphs and packed weights in one file. docs/tcm-format.md is its
// specification.
#pragma once

#include <tilecast/model.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "graph/graph.h"

namespace tilecast::tcm {

inline constexpr std::uint32_t kVersion = 1;

/// What is kept beside the graphs.
struct Settings {
  Precision precision = Precision::exact;
  Buckets buckets;
  std::vector<std::string> disabled;
  std::vector<std::string> notes;
  ModelMetadata metadata;
};

struct Contents {
  std::vector<std::unique_ptr<Graph>> graphs;
  Settings settings;
};

/// Whether the file starts as a .tcm file does, or is named like one.
bool is_tcm(const InputFile& file);

/// Verifies all that it reads. With `maps`, the weights stay in a shared mapping of `file`.
Contents read(const std::shared_ptr<const InputFile>& file, int threads, bool maps);

/// Fills `file` and commits it.
void write(OutputFile& file, std::span<const Graph* const> graphs, const Settings& settings);

}  // namespace tilecast::tcm
