set(world_contract transport/host_transport_test.cpp transport/world_test.cpp)

pipefit_test(runtime
  SOURCES
    ${world_contract}
    cpu_device_test.cpp
    executor_test.cpp
    transport/launcher_test.cpp
    transport/thread_ranks.cpp
    transport/thread_world_test.cpp
  USES pipefit_runtime)

if(PIPEFIT_HAS_MPI)
  add_executable(mpi_world_test ${world_contract} transport/mpi_ranks.cpp)
  target_link_libraries(mpi_world_test PRIVATE pipefit_runtime GTest::gmock)
  add_dependencies(mpi_world_test pipefit_mpi)
  target_compile_options(mpi_world_test PRIVATE -O0)
  set_target_properties(mpi_world_test PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  file(STRINGS ${PROJECT_SOURCE_DIR}/scripts/mpi.ini mpi_settings REGEX "^[A-Z].*=")

  # Runs the tests that `filter` selects on five ranks. Further arguments are ctest properties.
  function(mpi_world_case name filter)
    add_test(NAME mpi_world.${name}
             COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 5 $<TARGET_FILE:mpi_world_test>
                     --gtest_brief=1 --gtest_filter=${filter})
    set_tests_properties(mpi_world.${name} PROPERTIES TIMEOUT 120 ${ARGN}
                         ENVIRONMENT "${mpi_settings};ASAN_OPTIONS=detect_leaks=0")
  endfunction()

  mpi_world_case(Contract -MpiFailure.*)
  # Without a shared window, ranks wait for each other as they do between hosts.
  mpi_world_case(WithoutDoorbells World.* ENVIRONMENT_MODIFICATION OMPI_MCA_osc=set:^sm,ucx)
  mpi_world_case(SizesThatDiffer MpiFailure.SizesThatDiffer PASS_REGULAR_EXPRESSION
                 "cause: rank 0 sent 1048576 bytes where rank 1 expected 1048577")
  mpi_world_case(Interrupt MpiFailure.InterruptLetsTheRankSpeak PASS_REGULAR_EXPRESSION
                 "cause: another rank failed")
endif()
