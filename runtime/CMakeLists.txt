pipefit_library(runtime
  SOURCES
    binder.cpp
    cpu_device.cpp
    executor.cpp
    gpu.cpp
    ${PIPEFIT_GPU_BUILD_SOURCE}
    labelled_error.cpp
    non_finite.cpp
    stretches.cpp
    thread_lanes.cpp
    transport/host_transport.cpp
    transport/launcher.cpp
    transport/paired_world.cpp
    transport/ring.cpp
    transport/thread_world.cpp
    transport/last_words.cpp
    transport/watchdog.cpp
  USES pipefit_ir Threads::Threads ${CMAKE_DL_LIBS})

# The CUDA module has copies, and a test that links both must be able to leave these out.
set_source_files_properties(labelled_error.cpp thread_lanes.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(PIPEFIT_HAS_MPI)
  target_sources(pipefit_runtime PRIVATE
                 transport/doorbell.cpp transport/mpi_host.cpp transport/mpi_wire.cpp
                 transport/mpi_world.cpp)
  target_link_libraries(pipefit_runtime PRIVATE MPI::MPI_CXX)
else()
  target_sources(pipefit_runtime PRIVATE transport/no_mpi_world.cpp)
endif()

if(PIPEFIT_HAS_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(checkpoint)
add_subdirectory(data)
add_subdirectory(weights)
