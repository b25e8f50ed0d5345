# Makes example-kernels/ beside the programs: a folder for --contracts.
set(folder ${PROJECT_BINARY_DIR}/example-kernels)
foreach(file cpu.toml cuda.toml gelu.cu)
  configure_file(${file} ${folder}/${file} COPYONLY)
endforeach()

add_library(example-softmax MODULE softmax.c)
target_link_libraries(example-softmax PRIVATE m)
set_target_properties(example-softmax PROPERTIES
  PREFIX "" OUTPUT_NAME softmax LIBRARY_OUTPUT_DIRECTORY ${folder})
add_custom_target(example-kernels ALL)
add_dependencies(example-kernels example-softmax)

find_program(GLSLANG glslangValidator)
if(GLSLANG)
  configure_file(vulkan.toml ${folder}/vulkan.toml COPYONLY)
  add_custom_command(OUTPUT ${folder}/layer_norm.spv DEPENDS layer_norm.comp
    COMMAND ${GLSLANG} --quiet --target-env vulkan1.2 -e turnout_kernel --source-entrypoint main
            -o ${folder}/layer_norm.spv ${CMAKE_CURRENT_SOURCE_DIR}/layer_norm.comp)
  target_sources(example-kernels PRIVATE ${folder}/layer_norm.spv)
endif()
