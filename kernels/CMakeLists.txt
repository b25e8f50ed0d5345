# Only headers and archives are used. MLIR's CMake package would also ask for its programs and its
# shared libraries.
find_path(TURNOUT_MLIR_PREFIX include/mlir/IR/MLIRContext.h
  HINTS /usr/lib/llvm-22 REQUIRED)
file(STRINGS ${TURNOUT_MLIR_PREFIX}/include/llvm/Config/llvm-config.h version
  REGEX "define LLVM_VERSION_MAJOR 22$")
if(NOT version)
  message(FATAL_ERROR "Turnout needs MLIR 22, and ${TURNOUT_MLIR_PREFIX} has another version")
endif()
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

turnout_folder(kernels)
set_source_files_properties(lower.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(TURNOUT_SANITIZE)
  # LLVM's headers lay out and poison memory differently under a sanitizer than its archives do.
  set_source_files_properties(lower.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()
target_include_directories(turnout_kernels SYSTEM PRIVATE ${TURNOUT_MLIR_PREFIX}/include)

# Static and hidden, so that it can share a process with another LLVM, such as a Vulkan driver's.
file(GLOB archives ${TURNOUT_MLIR_PREFIX}/lib/libMLIR*.a ${TURNOUT_MLIR_PREFIX}/lib/libLLVM*.a)
add_library(turnout_mlir INTERFACE)
target_link_libraries(turnout_mlir INTERFACE "$<LINK_GROUP:RESCAN,${archives}>" ZLIB::ZLIB ${ZSTD_LIBRARY})
target_link_options(turnout_mlir INTERFACE LINKER:--exclude-libs,ALL)
