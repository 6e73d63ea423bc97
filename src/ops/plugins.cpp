// The plugins that a model is loaded with.
#include "ops/plugins.h"

#include "base/file.h"

namespace tilecast {
namespace {

class Collector final : public plugin::Registry {
 public:
  std::vector<std::pair<std::string, Factory>> operators;

 private:
  void enter(std::string_view domain, std::string_view name, Factory make) override {
    operators.emplace_back(fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", name), make);
  }
};

}  // namespace

void call_plugin(FunctionRef<void()> code) {
  try {
    code();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::memory, "the plugin ran out of memory");
  } catch (const std::out_of_range& error) {
    fail(ErrorKind::index, "{}", error.what());
  } catch (const std::exception& error) {
    fail(ErrorKind::value, "{}", error.what());
  } catch (...) {
    fail(ErrorKind::value, "the plugin threw something that is no std::exception");
  }
}

std::shared_ptr<plugin::Operator> PluginScope::Entry::instance() const {
  plugin::Operator* made = nullptr;
  call_plugin([&] { made = make(); });
  return {made, [held = library](const plugin::Operator* op) { delete op; }};
}

PluginScope::PluginScope(std::span<const std::filesystem::path> paths) : outer_(current_) {
  for (const std::filesystem::path& path : paths) add(path);
  current_ = this;
}

PluginScope::~PluginScope() { current_ = outer_; }

void PluginScope::add(const std::filesystem::path& path) {
  check_has_content(InputFile(path), "a plugin");
  const Library library(path);
  auto* interface = library.find<int()>("tilecast_plugin_interface");
  auto* list = library.find<void(plugin::Registry&)>("tilecast_plugin_operators");
  check(interface != nullptr && list != nullptr, "\"{}\" is no plugin: it lacks TILECAST_PLUGIN",
        path.string());
  check(interface() == plugin::kInterface,
        "plugin \"{}\" was built with another version of tilecast or another C++ standard library",
        path.string());
  Collector collector;
  call_plugin([&] { list(collector); });
  for (const auto& [type, make] : collector.operators) {
    const Entry& entry = entries_.try_emplace(type, library, path.filename(), make).first->second;
    check(entry.make == make, "both \"{}\" and \"{}\" define {}", entry.file, path.string(), type);
  }
}

const PluginScope::Entry* PluginScope::find(std::string_view type) {
  for (const PluginScope* scope = current_; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->entries_.find(type);
    if (found != scope->entries_.end()) return &found->second;
  }
  return nullptr;
}

void PluginScope::lack(const std::string& what) {
  check_supported(current_ != nullptr, "{} is not loaded", what);
  current_->lacking_.insert(what);
}

}  // namespace tilecast
