# Installs programs and libraries so that their folder can be moved.

option(PIPEFIT_BUNDLE "Install copies of the libraries that are not the system's own" ON)

# The further arguments are where it looks for libraries. Conda's compiler adds its own folder to
# those that CMake sets, so they are set once more.
function(pipefit_install_binary target destination)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${ARGN}")
  install(TARGETS ${target} EXPORT ${target}_targets DESTINATION ${destination})
  if(PIPEFIT_BUNDLE)
    list(JOIN ARGN ":" folders)
    install(CODE "file(RPATH_SET NEW_RPATH [[${folders}]] FILE
      \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${destination}/$<TARGET_FILE_NAME:${target}>\")")
  else()
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endfunction()

# The vendors' libraries are never copied. A module looks for them in LD_LIBRARY_PATH, where the
# build found them, in the further folders given here, and then where the system keeps libraries.
function(pipefit_install_modules destination)
  set(pipefit_mpi_libraries ${MPI_CXX_LIBRARIES})
  set(pipefit_cuda_libraries
      ${CUDA_cudart_LIBRARY} ${CUDA_cublas_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
  foreach(module IN LISTS PIPEFIT_MODULES)
    set(folders $ORIGIN)
    foreach(library IN LISTS ${module}_libraries)
      cmake_path(GET library PARENT_PATH folder)
      if(NOT folder MATCHES "^(/usr)?/lib")
        list(APPEND folders ${folder})
      endif()
    endforeach()
    list(REMOVE_DUPLICATES folders)
    pipefit_install_binary(${module} ${destination} ${folders} ${ARGN})
  endforeach()
endfunction()

# Copies what the command links, which is all that our other binaries link but for the vendors'
# libraries. The further arguments are those binaries, as they are installed, without the modules.
function(pipefit_install_bundle destination)
  if(PIPEFIT_BUNDLE)
    find_program(patchelf patchelf NO_CACHE)
    install(CODE "include([[${PROJECT_SOURCE_DIR}/cmake/bundle.cmake]])
      pipefit_bundle([[$<TARGET_FILE:pipefit>]] ${destination} [[${patchelf}]] [[${ARGN}]])")
  endif()
endfunction()
