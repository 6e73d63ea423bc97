// tilecast run.
#include <tilecast/npy.h>

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "commands.h"
#include "progress.h"
#include "tensor/values.h"

namespace tilecast::cli {
namespace {

/// A file name that stays in its folder, and that no earlier output has taken.
std::string file_name(std::string name, std::set<std::string>& taken) {
  constexpr std::size_t kLongest = 200;
  name.resize(std::min(name.size(), kLongest));
  std::ranges::replace_if(name, [](char letter) { return letter == '/' || letter == '\0'; }, '_');
  while (!taken.insert(name).second) name += '_';
  return name + ".npy";
}

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 6;
  const Tensor head(tensor.storage(), tensor.dtype(),
                    Layout::dense({std::min(kShown, tensor.numel())}));
  const std::string values =
      is_floating(tensor.dtype())
          ? join(to_doubles(head), [](double value) { return fmt::format("{:.6g}", value); })
          : join(to_integers(head));
  return tensor.numel() > kShown ? values + ", ..." : values;
}

}  // namespace

std::string run_command(const Arguments& arguments) {
  const Model model = load_with_progress(arguments.model, arguments.options);
  RunOptions options;
  if (arguments.timeout) options.timeout.emplace(*arguments.timeout);
  const NamedTensors outputs = model.run(make_inputs(model, arguments), options);
  const std::filesystem::path folder = arguments.output;
  if (!folder.empty()) std::filesystem::create_directories(folder);

  std::set<std::string> taken;
  std::string text;
  Json entries = Json::array();
  for (const auto& [name, tensor] : outputs) {
    Json& entry = entries.emplace_back(Json{{"name", name},
                                            {"dtype", to_string(tensor.dtype())},
                                            {"shape", to_json(tensor.shape())},
                                            {"file", nullptr}});
    text +=
        fmt::format("{}: {} {} = {}\n", name, tensor.dtype(), tensor.shape(), first_values(tensor));
    if (folder.empty()) continue;
    const std::filesystem::path file = folder / file_name(name, taken);
    save_npy(file, tensor);
    entry["file"] = file.string();
    text += fmt::format("  written to {}\n", file.string());
  }
  return arguments.json ? to_text({{"outputs", entries}}) : text;
}

}  // namespace tilecast::cli
