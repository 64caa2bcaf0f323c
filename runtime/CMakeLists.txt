pipefit_library(runtime
  SOURCES
    ${PIPEFIT_BUILD_FACTS}
    binder.cpp
    cpu_device.cpp
    executor.cpp
    gpu.cpp
    labelled_error.cpp
    module.cpp
    non_finite.cpp
    stretches.cpp
    thread_lanes.cpp
    transport/host_transport.cpp
    transport/launcher.cpp
    transport/paired_world.cpp
    transport/ring.cpp
    transport/thread_world.cpp
  USES pipefit_ir Threads::Threads ${CMAKE_DL_LIBS})

# The CUDA module has copies, and a test that links both must be able to leave these out.
set_source_files_properties(labelled_error.cpp thread_lanes.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(PIPEFIT_HAS_MPI)
  target_sources(pipefit_runtime PRIVATE transport/mpi_loader.cpp)
  pipefit_module(mpi
    SOURCES transport/doorbell.cpp transport/last_words.cpp transport/mpi_host.cpp
            transport/mpi_wire.cpp transport/mpi_world.cpp transport/watchdog.cpp
    USES pipefit_runtime MPI::MPI_CXX)
else()
  target_sources(pipefit_runtime PRIVATE transport/no_mpi_world.cpp)
endif()

if(PIPEFIT_HAS_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(checkpoint)
add_subdirectory(data)
add_subdirectory(weights)
