# The rules behind `cmake --install`, the CPack archive and the wheel. See docs/reference/install.md.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(headers ${CMAKE_INSTALL_INCLUDEDIR}/turnout)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/turnout)
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

# An RPATH, unlike a RUNPATH, also serves the libraries that the bundled ones need.
function(turnout_install_binary target component libraries)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${libraries} ${libraries}/turnout)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS ${target} ${ARGN} RUNTIME COMPONENT ${component}
    LIBRARY COMPONENT ${component} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

turnout_install_binary(turnout_runtime runtime $ORIGIN EXPORT turnout)
install(FILES api/include/turnout/runtime.h DESTINATION ${headers} COMPONENT development)
install(FILES ${TURNOUT_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION ${headers}/bundled/dlpack
  COMPONENT development)
set(bundled_for LIBRARIES $<TARGET_FILE:turnout_runtime>)

if(TURNOUT_OWN_LIBSTDCXX)
  install(TARGETS turnout_stdcxx LIBRARY COMPONENT compiler)
endif()

if(TURNOUT_BUILD_COMPILER)
  turnout_install_binary(turnout compiler $ORIGIN EXPORT turnout)
  set(bundled_for LIBRARIES $<TARGET_FILE:turnout>)

  file(GLOB public CONFIGURE_DEPENDS api/include/turnout/*.h)
  list(FILTER public EXCLUDE REGEX "/runtime\\.h$")
  install(CODE "
    include([[${PROJECT_SOURCE_DIR}/cmake/install_headers.cmake]])
    turnout_install_headers([[${PROJECT_SOURCE_DIR}]] [[${PROJECT_BINARY_DIR}/installed-headers]]
      [[${headers}]] [[${public}]])" COMPONENT development)
  get_target_property(fmt_folders fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
  find_path(TURNOUT_FMT_INCLUDE_DIR fmt/format.h HINTS ${fmt_folders} REQUIRED)
  install(DIRECTORY ${TURNOUT_FMT_INCLUDE_DIR}/fmt DESTINATION ${headers}/bundled
    COMPONENT development)
endif()

if(TURNOUT_BUILD_TOOLS)
  turnout_install_binary(turnout-run commands $ORIGIN/${to_libraries})
  list(APPEND bundled_for EXECUTABLES $<TARGET_FILE:turnout-run>)
  if(TURNOUT_BUILD_COMPILER)
    turnout_install_binary(turnout_cli commands $ORIGIN/${to_libraries})
    list(APPEND bundled_for $<TARGET_FILE:turnout_cli>)
  endif()
endif()

install(EXPORT turnout NAMESPACE turnout:: FILE turnout-targets.cmake DESTINATION ${package}
  COMPONENT development)
configure_package_config_file(cmake/turnout-config.cmake.in turnout-config.cmake
  INSTALL_DESTINATION ${package} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(turnout-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/turnout-config.cmake
  ${PROJECT_BINARY_DIR}/turnout-config-version.cmake DESTINATION ${package} COMPONENT development)

# Every Linux has these, and its GPU drivers must keep the versions that they were built for.
set(from_system "ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc..|z|zstd)")
if(SKBUILD)
  # Python's own `ssl` would be handed the bundled one.
  string(APPEND from_system "|libcrypto")
endif()
install(CODE "
  include([[${PROJECT_SOURCE_DIR}/cmake/install_bundled.cmake]])
  turnout_bundle_libraries([[${CMAKE_INSTALL_LIBDIR}/turnout]] [[${CMAKE_INSTALL_DOCDIR}/licenses]]
    [[${from_system}]] [[${bundled_for}]])" COMPONENT bundled EXCLUDE_FROM_ALL)

# What is compiled in, by its Debian package.
set(built_in libdlpack-dev libfmt-dev libspdlog-dev libvulkan-dev libxxhash-dev nlohmann-json3-dev)
if(TURNOUT_BUILD_TOOLS)
  list(APPEND built_in libcli11-dev)
endif()
if(TURNOUT_BUILD_COMPILER)
  list(APPEND built_in libmlir-22-dev libtomlplusplus-dev llvm-22-dev)
endif()
install(FILES LICENSE TYPE DOC COMPONENT licenses)
if(TURNOUT_NOTICES)
  # A folder of them, for packages that are not Debian's.
  install(DIRECTORY ${TURNOUT_NOTICES}/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses
    COMPONENT licenses)
else()
  install(CODE "
    include([[${PROJECT_SOURCE_DIR}/cmake/install_bundled.cmake]])
    turnout_install_notices([[${CMAKE_INSTALL_DOCDIR}/licenses]] ${built_in})" COMPONENT licenses)
endif()
if(TURNOUT_BUILD_PYTHON)
  file(GLOB nanobind_license ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_license} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses RENAME nanobind
    COMPONENT python EXCLUDE_FROM_ALL)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME turnout-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_INSTALL_CMAKE_PROJECTS
    ${PROJECT_BINARY_DIR} turnout ALL / ${PROJECT_BINARY_DIR} turnout bundled /)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build[^/]*|[.](git|venv|.*_cache))/")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
