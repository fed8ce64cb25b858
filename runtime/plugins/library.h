// A shared library whose symbols stay out of the process's global scope.
#pragma once

#include <memory>
#include <string>

#include "core/base/status.h"

namespace heddle::runtime {

class Library {
 public:
  /// A name with no slash is a file in the working folder if there is one, and is otherwise
  /// searched for as the dynamic linker does. Fails if the library has an unresolved symbol.
  static Result<Library> open(const std::string& path);

  const std::string& path() const { return path_; }
  bool sameAs(const Library& other) const { return handle_ == other.handle_; }

  /// A symbol that this library itself exports, or null.
  void* find(const std::string& symbol) const;
  /// The same, also searching the libraries that it needs.
  void* findWithDependencies(const std::string& symbol) const;

 private:
  std::string path_;
  std::shared_ptr<void> handle_;
};

}  // namespace heddle::runtime
