find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Turnout needs MLIR 22, found ${LLVM_PACKAGE_VERSION}")
endif()
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

turnout_folder(kernels)
set_source_files_properties(lower.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(TURNOUT_SANITIZE)
  # LLVM's headers lay out and poison memory differently under a sanitizer than its archives do.
  set_source_files_properties(lower.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()
target_include_directories(turnout_kernels SYSTEM PRIVATE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})

# Static and hidden, so that it can share a process with another LLVM, such as a Vulkan driver's.
# The package's own targets would bring in the shared library.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
add_library(turnout_mlir INTERFACE)
target_link_libraries(turnout_mlir INTERFACE "$<LINK_GROUP:RESCAN,${archives}>" ZLIB::ZLIB ${ZSTD_LIBRARY})
target_link_options(turnout_mlir INTERFACE LINKER:--exclude-libs,ALL)
