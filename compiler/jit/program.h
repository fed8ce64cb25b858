// Compiles an MLIR program into this process. The header needs nothing of MLIR.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/bound_function.h"
#include "core/base/file.h"
#include "core/base/function_ref.h"
#include "core/base/status.h"
#include "core/types/element_type.h"
#include "core/types/shape.h"

namespace heddle::jit {

/// A dense array that goes into the entry function or comes out of it. A scalar has rank 0.
struct ArrayView {
  ElementType type = ElementType::kFloat32;
  ShapeView shape;
  const std::byte* data = nullptr;
};

struct ResultType {
  std::string spelling;  ///< As in the program, such as "f32" or "tensor<?x4xi8>".
  ElementType element = ElementType::kFloat32;
  size_t rank = 0;
  bool isScalar = false;
};

/// A matmul or convolution of the program, as text in the graph dialect whose one function takes
/// the two operands and the accumulator, and gives the new accumulator. The program calls `symbol`
/// with pointers to those three, dense, and then each of their dynamic dimensions as a variadic
/// int64.
struct Kernel {
  std::string symbol;
  std::vector<Shape> operandShapes;
  std::string text;
  bool readsAccumulator = true;  ///< If not, it takes that only for its shape.
};

struct ProgramOptions {
  /// Whether text that is not one module counts as the contents of one.
  bool implicitModule = true;
  /// Whether the one module inside the program is linked with it.
  bool linkNestedModule = false;
  /// LLVM's name for the architecture, which must be the host's. Empty stands for that.
  std::string architecture;
  /// Changes to the host's features, such as "+avx2" and "-fma".
  std::vector<std::string> features;
  /// Prints the target on standard error.
  bool showTarget = false;
};

/// Gives a null address for a symbol that it does not know.
using SymbolResolver = std::function<BoundFunction(const std::string& name)>;

/// Call the methods in the order that they have here. A failure's message is one or more whole
/// diagnostics, each with its file, line and column. Where mlir-runner fails too, its line follows.
class Program {
 public:
  /// `path` may be "-", for standard input.
  static Result<std::unique_ptr<Program>> parse(const std::string& path, ProgramOptions options);
  /// Unloads the code.
  virtual ~Program() = default;

  /// Chooses the entry function and checks `arguments`, which must outlive `call`, against it.
  virtual Result<std::vector<ResultType>> selectEntry(const std::string& name,
                                                      std::span<const ArrayView> arguments) = 0;
  /// "file:line:column" of the entry function.
  virtual std::string entrySite() const = 0;

  /// Lowers everything to the LLVM dialect, except for the kernels that it returns.
  virtual Result<std::vector<Kernel>> lower() = 0;

  /// Optimizes at `level`, from 0 to 3, generates code, and links it.
  virtual Status load(int level, SymbolResolver resolver) = 0;
  /// The relocatable object that was loaded.
  virtual Bytes object() const = 0;

  virtual Status runConstructors() = 0;
  /// `receive` gets each result in turn, and must copy what it wants to keep.
  virtual void call(FunctionRef<void(const ArrayView&)> receive) = 0;
  virtual Status runDestructors() = 0;
};

/// Whether this process may generate code and run it.
Status checkHostSupportsJit();

}  // namespace heddle::jit
