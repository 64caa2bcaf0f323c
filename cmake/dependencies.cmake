# Finds the libraries. Those with a setting are optional: AUTO uses them where they are found.

set(PIPEFIT_MPI AUTO CACHE STRING "Launch with mpirun: AUTO, ON or OFF")
set(PIPEFIT_ONEDNN AUTO CACHE STRING "The tuned CPU back end (oneDNN, Highway): AUTO, ON or OFF")
set(PIPEFIT_PYTHON AUTO CACHE STRING "The Python package (nanobind): AUTO, ON or OFF")
set(PIPEFIT_IMAGES AUTO CACHE STRING "JPEG and PNG data (libjpeg, libpng, libexif): AUTO, ON or OFF")

set(missing_packages "")

# Notes that `what` is missing, if the setting `wish` is ON. `option` would build without it.
function(pipefit_miss wish what debian conda)
  if(wish AND NOT wish STREQUAL "AUTO")
    set(line "\n  ${what}\n    apt install ${debian}\n    conda install -c conda-forge ${conda}")
    if(ARGN)
      string(APPEND line "\n    or build without it: -D${ARGN}=OFF")
    endif()
    set(missing_packages "${missing_packages}${line}" PARENT_SCOPE)
  endif()
endfunction()

macro(pipefit_require package debian conda)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    pipefit_miss(ON "${package} ${ARGN}" ${debian} ${conda})
  endif()
endmacro()

# find_package(), unless the setting `option` is OFF.
macro(pipefit_find option)
  if(${option})
    find_package(${ARGN} QUIET)
  endif()
endmacro()

find_package(Threads REQUIRED)
pipefit_require(fmt libfmt-dev fmt 9)
pipefit_require(nlohmann_json nlohmann-json3-dev nlohmann_json 3.11)
pipefit_require(CLI11 libcli11-dev cli11 2.1)
pipefit_require(ZLIB zlib1g-dev zlib)

if(PIPEFIT_TESTS)
  find_package(benchmark 1.8 QUIET)
  find_package(GTest QUIET)
  if(NOT TARGET GTest::gmock)
    pipefit_miss(ON "GoogleTest and GoogleMock" libgmock-dev "gtest gmock" PIPEFIT_TESTS)
  endif()
endif()

set(MPI_CXX_SKIP_MPICXX ON)
pipefit_find(PIPEFIT_MPI MPI COMPONENTS CXX)
set(PIPEFIT_HAS_MPI OFF)
if(MPI_CXX_FOUND)
  set(PIPEFIT_HAS_MPI ON)
else()
  pipefit_miss(${PIPEFIT_MPI} MPI libopenmpi-dev openmpi PIPEFIT_MPI)
endif()

pipefit_find(PIPEFIT_ONEDNN dnnl 3 CONFIG)
pipefit_find(PIPEFIT_ONEDNN hwy 1.4 CONFIG)
pipefit_find(PIPEFIT_ONEDNN OpenMP COMPONENTS CXX)
set(PIPEFIT_HAS_ONEDNN OFF)
if(dnnl_FOUND AND hwy_FOUND AND OpenMP_CXX_FOUND)
  set(PIPEFIT_HAS_ONEDNN ON)
elseif(PIPEFIT_ONEDNN STREQUAL "AUTO")
  message(WARNING "oneDNN 3, Highway 1.4 or OpenMP is missing: CPU devices will run the slow "
                  "reference kernels. environment.yml lists the packages.")
else()
  pipefit_miss(${PIPEFIT_ONEDNN} "oneDNN 3, Highway 1.4 and OpenMP"
               "libdnnl-dev libhwy-dev, if they are that new" "'onednn=3.*=omp_*' libhwy"
               PIPEFIT_ONEDNN)
endif()

# An interpreter that was built without a sanitizer cannot load a module that has one.
set(PIPEFIT_HAS_PYTHON OFF)
if(NOT PIPEFIT_SANITIZE)
  pipefit_find(PIPEFIT_PYTHON Python 3.10 COMPONENTS Interpreter Development.Module)
endif()
if(PIPEFIT_PYTHON AND Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  pipefit_find(PIPEFIT_PYTHON nanobind 2.4 CONFIG HINTS ${nanobind_folder})
  if(nanobind_FOUND)
    set(PIPEFIT_HAS_PYTHON ON)
  else()
    pipefit_miss(${PIPEFIT_PYTHON} "nanobind 2.4 (or: pip install nanobind)" nanobind-dev nanobind
                 PIPEFIT_PYTHON)
  endif()
elseif(NOT PIPEFIT_SANITIZE)
  pipefit_miss(${PIPEFIT_PYTHON} "Python 3.10 with its headers" python3-dev python PIPEFIT_PYTHON)
endif()

pipefit_find(PIPEFIT_IMAGES JPEG)
pipefit_find(PIPEFIT_IMAGES PNG 1.6.32)
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h)
find_library(EXIF_LIBRARY exif)
set(PIPEFIT_HAS_IMAGES OFF)
if(JPEG_FOUND AND PNG_FOUND AND EXIF_INCLUDE_DIR AND EXIF_LIBRARY)
  set(PIPEFIT_HAS_IMAGES ON)
else()
  pipefit_miss(${PIPEFIT_IMAGES} "libjpeg, libpng 1.6.32 and libexif"
               "libjpeg-dev libpng-dev libexif-dev" "libjpeg-turbo libpng libexif" PIPEFIT_IMAGES)
endif()

if(missing_packages)
  message(FATAL_ERROR "pipefit needs these, and did not find them:${missing_packages}\n"
                      "Name the folder that has them in CMAKE_PREFIX_PATH. Or put ./run before "
                      "cmake, which gets them all without root.")
endif()
message(STATUS "pipefit: MPI ${PIPEFIT_HAS_MPI}, tuned CPU back end ${PIPEFIT_HAS_ONEDNN}, "
               "JPEG and PNG ${PIPEFIT_HAS_IMAGES}, Python package ${PIPEFIT_HAS_PYTHON}")
