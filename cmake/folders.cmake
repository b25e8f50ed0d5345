find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

add_library(turnout_settings INTERFACE)
target_include_directories(turnout_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(turnout_settings INTERFACE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(turnout_settings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
  $<$<BOOL:${TURNOUT_WERROR}>:-Werror>)
# The kernel cache tells builds apart by their build ID.
target_link_options(turnout_settings INTERFACE LINKER:--build-id LINKER:--gc-sections)
# With base/fmt_functions.cpp, nothing is left for fmt's library to give.
target_link_options(turnout_settings INTERFACE LINKER:--as-needed)

if(TURNOUT_SANITIZE)
  target_compile_options(turnout_settings INTERFACE
    -fsanitize=${TURNOUT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(turnout_settings INTERFACE -fsanitize=${TURNOUT_SANITIZE})
else()
  # A sanitizer's functions are left for the program to give.
  set(no_undefined LINKER:--no-undefined)
endif()

# Parsing the standard library is most of the time that a small file takes to compile.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
add_library(turnout_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(turnout_precompiled PRIVATE turnout_settings)
target_precompile_headers(turnout_precompiled PRIVATE
  <algorithm> <chrono> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <set>
  <span> <string> <variant> <vector> <fmt/format.h>)

# Makes the target turnout_<name> from every source file below the current folder.
function(turnout_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(turnout_${name} OBJECT ${sources})
  target_link_libraries(turnout_${name} PUBLIC turnout_settings PRIVATE ${ARGN})
  if(TURNOUT_PRECOMPILED_HEADER)
    # That of another build, so that builds in several folders share their objects through ccache.
    target_compile_options(turnout_${name} PRIVATE
      "SHELL:-include \"${TURNOUT_PRECOMPILED_HEADER}\"")
  else()
    target_precompile_headers(turnout_${name} REUSE_FROM turnout_precompiled)
  endif()
endfunction()
