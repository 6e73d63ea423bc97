// tilecast compile.
#include "base/json.h"
#include "base/text.h"
#include "commands.h"
#include "progress.h"

namespace tilecast::cli {

std::string compile_command(const Arguments& arguments) {
  const std::filesystem::path target =
      arguments.output.empty() ? std::filesystem::path(arguments.model).replace_extension(".tcm")
                               : std::filesystem::path(arguments.output);
  load_with_progress(arguments.model, arguments.options).save(target);
  const std::uintmax_t bytes = std::filesystem::file_size(target);
  if (arguments.json) return to_text({{"file", target.string()}, {"bytes", bytes}});
  return fmt::format("wrote {} ({} bytes)\n", target.string(), bytes);
}

}  // namespace tilecast::cli
