# One file parses TOML, so the library is compiled into it.
find_path(TURNOUT_TOML_INCLUDE_DIR toml++/toml.h REQUIRED)

file(GLOB files CONFIGURE_DEPENDS *.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(APPEND embedded "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_contracts.inc CONTENT "@embedded@" @ONLY)

turnout_folder(contracts)
target_include_directories(turnout_contracts SYSTEM PRIVATE ${TURNOUT_TOML_INCLUDE_DIR})
target_include_directories(turnout_contracts PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
