# Runs while installing.

# Installs the public headers and those of base/ that they reach. The latter move to turnout/base/,
# where they cannot collide with another project's.
function(turnout_install_headers source scratch destination pending)
  file(REMOVE_RECURSE ${scratch})
  while(NOT "${pending}" STREQUAL "")
    list(POP_FRONT pending header)
    file(RELATIVE_PATH name ${source} ${header})
    string(REPLACE "api/include/turnout/" "" name ${name})
    if(NOT EXISTS ${scratch}/${name})
      file(READ ${header} text)
      string(REGEX MATCHALL "#include \"base/[^\"]+" includes "${text}")
      list(TRANSFORM includes REPLACE "#include \"" ${source}/)
      list(APPEND pending ${includes})
      string(REPLACE "#include \"base/" "#include \"turnout/base/" text "${text}")
      file(WRITE ${scratch}/${name} "${text}")
    endif()
  endwhile()
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  file(INSTALL ${scratch}/ DESTINATION ${destination})
  # A build folder must stay free of files that belong to whoever installs, who may be root.
  file(REMOVE_RECURSE ${scratch})
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()
