# Only Vulkan's headers are needed to build. Its loader and CUDA's libraries are opened at run time.
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan.h REQUIRED)
turnout_folder(backends)
target_include_directories(turnout_backends SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
if(TURNOUT_SANITIZE MATCHES undefined)
  # That check reads the bytes before a function, and a kernel may begin its mapping.
  set_source_files_properties(cpu/recording.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=function)
endif()
