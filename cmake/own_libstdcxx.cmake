# One copy of libstdc++ for all of Turnout's binaries, which pass exceptions to each other. Its
# symbols have a version of their own, so a process may hold the system's copy too.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
  OUTPUT_VARIABLE archive OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/stdcxx.map CONTENT "TURNOUT_STDCXX { global: *; };\n")

add_link_options(-nostdlib++)
add_library(turnout_stdcxx SHARED ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(turnout_stdcxx PRIVATE
  "$<LINK_LIBRARY:WHOLE_ARCHIVE,${archive}>" Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(turnout_stdcxx PRIVATE ${no_undefined} LINKER:--no-gnu-unique
  LINKER:--version-script=${PROJECT_BINARY_DIR}/stdcxx.map)
target_link_libraries(turnout_settings INTERFACE $<BUILD_INTERFACE:turnout_stdcxx>)
