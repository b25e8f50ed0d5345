# Only Vulkan's headers are needed to build. Its loader and CUDA's libraries are opened at run time.
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan.h REQUIRED)
turnout_folder(backends TBB::tbb ${CMAKE_DL_LIBS})
target_include_directories(turnout_backends SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
