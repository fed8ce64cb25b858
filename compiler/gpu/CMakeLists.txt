add_subdirectory(layout)
add_subdirectory(specialize)
add_subdirectory(lower)
add_subdirectory(kernels)
