// Public. Transformations of functions: batches, scans, derivatives and programs for one device.
//
// Each traces its body once, on symbolic tensors, and composes with the others, with grad() and
// with Function. Outside a Function it is compiled by itself. A body works on one mesh.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/tensor/function.h"

namespace heddle::tensor {

struct VmapOptions {
  /// For each argument, the axis of the batch, or nothing if all the examples share it. Empty
  /// stands for axis 0 of all.
  std::vector<std::optional<int64_t>> inAxes;
  /// The same for the results. It is read only after the body has run.
  std::vector<std::optional<int64_t>> outAxes;
  /// The number of examples, which is needed only if no argument has a batch.
  std::optional<int64_t> extent;
  /// What collectives.h knows the batch by.
  std::string axisName;
};

/// The stacked results of `body` for each example of a batch. It must not assign to variables.
Result<Tensors> vmap(Body body, const Tensors& arguments, const VmapOptions& options = {});

struct Scanned {
  Tensors carried;
  Tensors outputs;
};

struct ScanOptions {
  /// Needed only if there are no inputs.
  std::optional<int64_t> length;
  /// Goes from the last slice to the first. The outputs keep the order of the inputs.
  bool reverse = false;
};

/// Calls `body` on what it carries and on each slice along the first axis of `inputs`, without
/// unrolling. Gives what the last step carries, and the outputs of all the steps, stacked.
Result<Scanned> scan(
    FunctionRef<Result<Scanned>(const Tensors& carried, const Tensors& slices)> body,
    const Tensors& initial, const Tensors& inputs, const ScanOptions& options = {});

/// The results of `body`. A gradient computes it again, in place of keeping its intermediates.
Result<Tensors> remat(Body body, const Tensors& arguments);

/// The results of `forward`. For a gradient, `backward` turns their cotangents into one for each
/// argument. It may use the tensors that `forward` has made.
Result<Tensors> customVjp(Body forward, Body backward, const Tensors& arguments);

/// The results of `body`, and as their `gradients` the derivatives along `tangents`.
Result<Differentiated> jvp(Body body, const Tensors& primals, const Tensors& tangents);

/// Runs `body` on each device's pieces of the arguments, and joins its results. Devices talk
/// through collectives.h. A layout may leave out the last dimensions, which are then whole, and
/// must split evenly. A result must be the same along the axes that its layout does not name.
/// `outLayouts` is read only after the body has run.
Result<Tensors> shardMap(Body body, const Tensors& arguments, const Mesh& mesh,
                         const std::vector<Layout>& inLayouts,
                         const std::vector<Layout>& outLayouts);

}  // namespace heddle::tensor
