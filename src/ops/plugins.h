// The plugins that a model is loaded with.
#pragma once

#include <tilecast/plugin.h>

#include <filesystem>
#include <map>
#include <set>

#include "base/function_ref.h"
#include "base/library.h"

namespace tilecast {

/// While it lives, models that this thread loads can use the plugins' operators.
class PluginScope {
 public:
  struct Entry {
    Library library;
    std::string file;  ///< Without its folder.
    plugin::Registry::Factory make;

    /// It keeps the library loaded.
    std::shared_ptr<plugin::Operator> instance() const;
  };

  explicit PluginScope(std::span<const std::filesystem::path> paths);
  ~PluginScope();
  PluginScope(const PluginScope&) = delete;
  PluginScope& operator=(const PluginScope&) = delete;

  /// By "domain.name". Null if no scope of this thread has it.
  static const Entry* find(std::string_view type);
  /// Notes that a compiled model needs `what`. Throws if there is no scope to note it in.
  static void lack(const std::string& what);
  const std::set<std::string>& lacking() const { return lacking_; }

 private:
  void add(const std::filesystem::path& path);

  static inline thread_local PluginScope* current_ = nullptr;
  PluginScope* outer_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::set<std::string> lacking_;
};

/// Runs a plugin's code, and turns what it throws into an Error.
void call_plugin(FunctionRef<void()> code);

}  // namespace tilecast
