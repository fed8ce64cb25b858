#include "compiler/gpu/lower/source_lines.h"

#include <fmt/core.h>

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/BuiltinAttributes.h"

namespace heddle::gpu {

using namespace mlir;

std::string plainText(StringRef text) {
  std::string plain;
  for (const char c : text) {
    const bool startsComment = c == '/' && plain.ends_with('/');
    plain += !llvm::isPrint(c) || StringRef("\"\\$*").contains(c) || startsComment ? '?' : c;
  }
  return plain;
}

std::string sourceLineDirective(Location location) {
  const auto place = location->findInstanceOf<FileLineColLoc>();
  if (!place) return {};
  return fmt::format(".loc \"{}\" {} {}\n\t", plainText(place.getFilename()), place.getLine(),
                     place.getColumn());
}

void numberSourceFiles(std::string& ptx) {
  constexpr StringLiteral kStart = ".loc \"";
  llvm::SetVector<StringRef> files;
  std::string numbered;
  StringRef rest = ptx;
  while (rest.contains(kStart)) {
    const auto [before, directive] = rest.split(kStart);
    const auto [file, after] = directive.split('"');
    files.insert(file);
    numbered.append(before).append(
        fmt::format(".loc {}", llvm::find(files, file) - files.begin() + 1));
    rest = after;
  }
  if (files.empty()) return;
  numbered.append(rest);
  for (const auto [position, file] : llvm::enumerate(files))
    numbered += fmt::format(".file {} \"{}\"\n", position + 1, file.str());
  ptx = std::move(numbered);
}

}  // namespace heddle::gpu
