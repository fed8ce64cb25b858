// Joins the job that this process belongs to, if any.
#pragma once

#include <memory>

#include "api/loader/options.h"
#include "runtime/collectives/world.h"

namespace heddle::loader {

/// Loads the plug-ins in `options`, hwloc's if it is installed, and MPI's if mpirun or srun started
/// this process or the program has initialized MPI. `threads` counts unless the options set them.
Result<std::shared_ptr<runtime::World>> openWorld(const Options& options, int threads);

/// Asks the compiler for a mesh that a world has placed, and for its local devices' constants.
void setMesh(CompileOptions& options, const Mesh& placed);

}  // namespace heddle::loader
