// Shared libraries that are loaded at run time.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <memory>

#include "base/check.h"

namespace tilecast {

/// It stays loaded for as long as a copy lives.
class Library {
 public:
  /// A relative path starts at the working directory, and is never searched for.
  explicit Library(const std::filesystem::path& path) {
    void* handle = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
    check(handle != nullptr, "cannot load \"{}\": {}", path.string(),
          handle != nullptr ? "" : dlerror());
    handle_.reset(handle, dlclose);
  }

  /// Null if it has none of that name.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_.get(), name));
  }

 private:
  std::shared_ptr<void> handle_;
};

}  // namespace tilecast
