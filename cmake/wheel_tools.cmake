# Before project(), in a build by pip: takes the compiler and the libraries of ./run, so that
# `pip install` needs nothing else. Whoever names their own in CMAKE_PREFIX_PATH gets those.

set(fetch_by_default ON)
if(NOT "$ENV{CMAKE_PREFIX_PATH}" STREQUAL "")
  set(fetch_by_default OFF)
endif()
option(PIPEFIT_FETCH "Build the wheel with the tools of environment.yml" ${fetch_by_default})

if(PIPEFIT_FETCH)
  execute_process(COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/../scripts/wheel_tools.sh
                  OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "The compiler and the libraries could not be fetched, as shown above. To use "
                        "your own, give pip --config-settings=cmake.define.PIPEFIT_FETCH=OFF.")
  endif()
  list(GET folders 0 tools)
  list(GET folders 1 objects)
  list(PREPEND CMAKE_PREFIX_PATH ${tools})
  set(ENV{PATH} "$ENV{PATH}:${tools}/x86_64-conda-linux-gnu/bin")  # As ./run does, for ar.
  set(CMAKE_CXX_COMPILER ${tools}/bin/g++)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DIR=${objects} CCACHE_BASEDIR=${CMAKE_SOURCE_DIR}
                                  CCACHE_NOHASHDIR=1 ${tools}/bin/ccache)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
