# The compiler settings that all targets share.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_library(pipefit_settings INTERFACE)
target_include_directories(pipefit_settings INTERFACE ${PROJECT_SOURCE_DIR})
set(pipefit_warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(PIPEFIT_WERROR)
  list(APPEND pipefit_warnings -Werror)
endif()
target_compile_options(pipefit_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${pipefit_warnings}>")
if(PIPEFIT_SANITIZE)
  set(pipefit_sanitize
      -fsanitize=${PIPEFIT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(pipefit_settings INTERFACE
                         "$<$<COMPILE_LANGUAGE:CXX>:${pipefit_sanitize}>")
  target_link_options(pipefit_settings INTERFACE ${pipefit_sanitize})
endif()

# One folder of the design as the static library pipefit_NAME. It links only what USES names, so a
# call against the layering fails to link in that folder's tests.
function(pipefit_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(pipefit_${name} STATIC ${arg_SOURCES})
  target_link_libraries(pipefit_${name} PUBLIC pipefit_settings ${arg_USES})
endfunction()
